"""Rules about addresses and opt-outs, as pure functions."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from protego import Protego

from pairsift.curation.fetch.guards import is_public, parse_url
from pairsift.curation.fetch.hosts import retry_after
from pairsift.curation.fetch.opt_outs import RobotsRules, header_refusal
from pairsift.schemas.reasons import Rejected

NOT_PUBLIC = """127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 0.0.0.0 224.0.0.1
255.255.255.255 ::1 :: fe80::1%eth0 fd00:ec2::254 ff0e::1 fec0::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1
2002:a00:1:: 0177.0.0.1 127.1""".split()  # noqa: SIM905


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_addresses_that_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    "address", ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
)
def test_public_addresses(address):
    assert is_public(address)


@pytest.mark.parametrize(
    ("header", "rule"),
    [
        ("none", "none"),
        ("NoAI", "noai"),
        ("noindex, max-image-preview:none", "noindex"),
        ("max-image-preview:none", None),
        ("noai, unavailable_after: 25 Jun 2030 15:00:00 PST", "noai"),
        ("unavailable_after: Wed, 25 Jun 2030 15:00:00 GMT, noimageai", "noimageai"),
        ("googlebot: noindex, noai", None),
        ("googlebot: max-image-preview:none, noindex", None),
        ("googlebot: nofollow, pairsift: noimageindex", "noimageindex"),
        ("pairsift: max-image-preview:none", None),
        ("noindex max-snippet:0", "noindex"),
        ("nofollow; noai", "noai"),
        ("all, nofollow", None),
    ],
)
def test_x_robots_tag(header, rule):
    assert header_refusal([header], {"pairsift"}) == rule


@given(st.text())
def test_a_leading_refusal_counts_whatever_follows(rest):
    assert header_refusal([f"noai, {rest}"], {"pairsift"}) == "noai"
    assert header_refusal([rest, "none"], {"pairsift"})


@given(st.text())
def test_any_retry_after_is_a_number_or_nothing(header):
    assert isinstance(retry_after(header), float | None)


@given(st.sampled_from(["", "http://", "https://a.test/", "http://a.test"]), st.text())
def test_any_text_is_a_clean_http_url_or_rejected(start, rest):
    with suppress(Rejected):
        url = parse_url(start + rest)
        assert url.origin().scheme in ("http", "https")
        assert url.raw_path_qs.isascii()
        assert not set(url.raw_path_qs) & set(" \r\n\0")


NAMES = ["*", "PairSift", "pairsift # us", "pair*", "mylab", "pairsift2", "p bot", "GPTBot", "bingbot", "sift", ""]
AGENT_LINES = [f"{field}{name}" for field in ("User-agent: ", " user agent : ", "UserAgent ") for name in NAMES]
RULE_LINES = ["Disallow: /", "Disallow: /a", "Allow: /a/b", "Crawl-delay: 2", "Crawl-delay: 0.5", "", "# User-agent: *"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(AGENT_LINES) | st.sampled_from(RULE_LINES), max_size=12))
def test_merging_other_crawlers_names_changes_no_rule_of_ours(lines):
    text, agents = "\r\n".join(lines), {"pairsift", "mylab"}
    ours, whole = RobotsRules(text.encode(), agents), Protego.parse(text)
    for url in ("http://a.test/", "http://a.test/a", "http://a.test/a/b"):
        assert ours.allow(url) == all(whole.can_fetch(url, agent) for agent in agents)
    assert ours.crawl_delay == max(whole.crawl_delay(agent) or 0 for agent in agents)


@pytest.mark.parametrize(("asked", "seconds"), [("1.5", 1.5), ("86400", 10), ("soon", 0), ("-1", 0), ("nan", 0)])
def test_crawl_delay_has_a_bound(asked, seconds):
    assert RobotsRules(f"User-agent: *\nCrawl-delay: {asked}".encode(), {"pairsift"}).crawl_delay == seconds
