"""How likely each annotator is to be careful, and not answering without looking.

The evidence is their answers to known pairs, and their agreement with annotators who did well on those. Someone who
always answers alike, or at random, is explained as well by not looking. They confirm nobody, however many they are.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, logsumexp, softmax

Numbers = NDArray[np.float64]
# Kinds of careful annotator: the chance of a yes to a right candidate, and to a wrong one. Known pairs are easier.
_CAREFUL = np.array([(0.98, 0.02), (0.9, 0.1), (0.82, 0.18), (0.73, 0.27), (0.95, 0.35), (0.65, 0.05)])
_CAREFUL_ON_KNOWN, _KNOWN_IS_RIGHT = 0.92, 0.96
# The chance of a yes from annotators who do not look.
_RANDOM, _RANDOM_PRIOR = np.array([0.15, 0.3, 0.5, 0.7, 0.85]), np.array([0.08, 0.12, 0.6, 0.12, 0.08])
_CONSTANT, _CONSTANT_PRIOR = np.array([0.01, 0.99]), 0.02
# The share of a crowd that is careful. Usually all are, but one guesser makes more likely.
_SHARES, _SHARES_PRIOR = np.array([0, 0.03, 0.15, 0.5, 0.85, 1]), np.array([0.02, 0.005, 0.005, 0.02, 0.02, 0.93])
_ROUNDS, _LEAST_REFERENCE, _ROUNDING = 8, 0.15, 0.1


class Responses(NamedTuple):
    """For each answer."""

    annotator: NDArray[np.int64]
    pair: NDArray[np.int64]
    yes: NDArray[np.bool_]
    # 1 for a known positive, -1 for a known negative and 0 for a candidate.
    known: NDArray[np.int64]

    def totals(self, values: NDArray[np.generic]) -> Numbers:
        """For each annotator."""
        return np.asarray(np.bincount(self.annotator, values.astype(float)), float)


class Reliability(NamedTuple):
    # For each annotator: the probability of being careful, and the logarithm of the odds from their own answers alone.
    careful: Numbers
    evidence: Numbers
    is_constant: NDArray[np.bool_]
    # For each answer, the probability that the pair is right by all but this answer. NaN if nothing says.
    reference: Numbers


def assess(responses: Responses, ruled: Numbers) -> Reliability:
    """`ruled` has 1 or 0 for annotators whom the researcher has judged, and NaN for the others."""
    is_known = responses.known != 0
    prior = np.where(is_known, responses.known * logit(_KNOWN_IS_RIGHT), 0)
    found, kinds = _weigh(responses, np.where(is_known, expit(prior), np.nan), ruled)
    # Copies of one random sheet agree perfectly, so only known pairs can make someone a reference for others.
    is_reference = (found.evidence >= -_ROUNDING) & (responses.totals(is_known) > 0) | (ruled == 1)
    for _ in range(_ROUNDS):
        weights = (found.careful * is_reference)[responses.annotator]
        said = _log_ratios(responses, weights, kinds)
        rate = (weights @ (responses.yes & ~is_known) + 1) / (weights @ ~is_known + 2)
        others, witnesses = (np.bincount(responses.pair, own)[responses.pair] - own for own in (said, weights))
        reference = expit(np.where(is_known, prior, logit(rate)) + others)
        before = found.careful
        found, kinds = _weigh(responses, np.where(is_known | (witnesses >= _LEAST_REFERENCE), reference, np.nan), ruled)
        if np.abs(found.careful - before).max() < 0.001:
            break
    return found


def _weigh(responses: Responses, reference: Numbers, ruled: Numbers) -> tuple[Reliability, Numbers]:
    """Also returns each annotator's chances of a yes to a right and to a wrong candidate, if they are careful."""
    is_known, is_compared = responses.known != 0, ~np.isnan(reference)

    def fit(chance: Numbers, among: NDArray[np.bool_]) -> Numbers:
        return responses.totals(np.where(among, np.log(np.where(responses.yes, chance, 1 - chance)), 0))

    def blind(chances: Numbers, among: NDArray[np.bool_]) -> Numbers:
        yeses, noes = (responses.totals(among & said) for said in (responses.yes, ~responses.yes))
        return np.outer(yeses, np.log(chances)) + np.outer(noes, np.log1p(-chances))

    on_known = fit(reference * _CAREFUL_ON_KNOWN + (1 - reference) * (1 - _CAREFUL_ON_KNOWN), is_known)
    # Some known pairs are arguable, so a single miss does not count against anyone.
    misses = responses.totals(is_known & (responses.yes != (responses.known > 0)))
    by_chance = logsumexp(blind(_RANDOM, is_known), axis=1, b=_RANDOM_PRIOR)
    pardon = (by_chance - on_known).clip(0) * ((misses == 1) & (responses.totals(is_known) > 1))
    by_kind = np.column_stack(
        [fit(reference * right + (1 - reference) * wrong, is_compared & ~is_known) for right, wrong in _CAREFUL]
    )
    careful = on_known + logsumexp(by_kind, axis=1, b=1 / len(_CAREFUL))
    random = logsumexp(blind(_RANDOM, is_compared), axis=1, b=_RANDOM_PRIOR)
    # With nothing to compare it with, any mixture of yes and no may be careful. It only shows who is constant.
    any_mixture = logsumexp(blind(np.append(_RANDOM, _CONSTANT), ~is_compared), axis=1) - np.log(len(_RANDOM) + 2)
    constant = logsumexp(blind(_CONSTANT, np.ones_like(is_compared)), axis=1, b=_CONSTANT_PRIOR / 2) - any_mixture
    probability = np.where(np.isnan(ruled), _in_a_crowd(careful, random, constant, pardon, np.isnan(ruled)), ruled)
    evidence = careful + pardon - np.logaddexp(random, constant)
    return Reliability(probability, evidence, constant > np.maximum(careful, random), reference), softmax(
        by_kind, axis=1
    ) @ _CAREFUL


def _in_a_crowd(
    careful: Numbers, random: Numbers, constant: Numbers, pardon: Numbers, counted: NDArray[np.bool_]
) -> Numbers:
    """Among many guessers, some do well by luck. So the more of them there are, the more it takes to be believed."""
    with np.errstate(divide="ignore"):
        as_careful = careful[:, None] + np.log(_SHARES)
        as_other = np.logaddexp(random[:, None] + np.log1p(-_SHARES), constant[:, None])
    either = np.logaddexp(as_careful, as_other) * counted[:, None]
    # What the others say of the share. They are not pardoned, or a crowd of guessers would look careful.
    share = np.log(_SHARES_PRIOR) + either.sum(axis=0) - either
    probability: Numbers = expit(logsumexp(share + as_careful, axis=1) + pardon - logsumexp(share + as_other, axis=1))
    return probability


def _log_ratios(responses: Responses, weights: Numbers, kinds: Numbers) -> Numbers:
    """What each answer says of its pair, given how far its annotator is believed."""
    chances = weights[:, None] * kinds[responses.annotator] + (1 - weights[:, None]) / 2
    if_right, if_wrong = np.log(np.where(responses.yes[:, None], chances, 1 - chances)).T
    ratios: Numbers = if_right - if_wrong
    return ratios
