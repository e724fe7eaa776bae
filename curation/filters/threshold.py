from pairsift.schemas.reasons import Reason, Rejected

# No score in half precision is further than this from the float32 score.
SCORE_TOLERANCE = 0.005
NO_CAPTION = "no caption to score against the threshold"


def below_threshold(score: float | None, threshold: float | None) -> Rejected | None:
    if threshold is None:
        return None
    if score is None:
        return Rejected(Reason.NO_CAPTION, NO_CAPTION)
    return None if score >= threshold else Rejected(Reason.LOW_SIMILARITY, "")
