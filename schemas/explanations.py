"""Each reason in words, for the page, the report and messages."""

from typing import NamedTuple

from pairsift.schemas.reasons import Reason


class Explanation(NamedTuple):
    title: str
    text: str


_WORDS = {
    Reason.MALFORMED_ROW: ("Unreadable row", "The row or its caption file cannot be read without guessing."),
    Reason.NOT_DOWNLOADED: ("Failed earlier", "The input is an earlier download, in which this row failed."),
    Reason.REPEAT: ("Repeated row", "An earlier row is the same pair, or has the same URL."),
    Reason.NO_CAPTION: ("No caption", "A threshold is set, but there is no caption to score."),
    Reason.CAPTION_LENGTH: ("Caption length", "The caption is shorter or longer than the filter allows."),
    Reason.CAPTION_WORDS: ("Too few words", "The caption has fewer words than the filter asks for."),
    Reason.CONDITION: ("Failed a condition", "The row does not meet a condition that was given."),
    Reason.LANGUAGE: ("Other language", "The caption is not in a language that was asked for."),
    Reason.BAD_URL: ("Bad URL", "The URL, or the one that it redirects to, is not a web address."),
    Reason.PRIVATE_ADDRESS: ("Private address", "The URL leads to this machine or to a private network."),
    Reason.BLOCKED_DOMAIN: ("Blocked domain", "The domain is on the list of blocked ones."),
    Reason.ROBOTS_TXT: ("Refused by robots.txt", "The site's robots.txt asks crawlers not to fetch this URL."),
    Reason.OPTED_OUT: ("Opted out", "The site's answer asks that the image not be indexed or used for AI."),
    Reason.NO_SUCH_HOST: ("No such host", "The host name does not exist."),
    Reason.NOT_FOUND: ("Dead link", "The server says that the image is not there."),
    Reason.HTTP_REFUSED: ("Refused by the server", "The server refused to send the image."),
    Reason.TOO_MANY_REDIRECTS: ("Too many redirects", "The URL redirects more than ten times."),
    Reason.TOO_MANY_BYTES: ("File too large", "The file is larger than the limit."),
    Reason.FILE_MISSING: ("Missing file", "The image file is not there, or no longer."),
    Reason.OUTSIDE_ROOT: ("Outside the folder", "The path leads outside the folder that may be read."),
    Reason.TIMEOUT: ("Timed out", "The image did not arrive in time."),
    Reason.DNS_FAILURE: ("Name look-up failed", "The resolver gave no answer for the host name."),
    Reason.CONNECTION_FAILED: ("Connection failed", "The connection was refused, or broke before the image arrived."),
    Reason.RATE_LIMITED: ("Rate limited", "The server asked for fewer requests."),
    Reason.SERVER_ERROR: ("Server error", "The server reported a fault of its own."),
    Reason.HOST_DOWN: ("Host down", "The row was not tried, because its host kept failing."),
    Reason.BAD_CERTIFICATE: ("Bad certificate", "The server's TLS certificate could not be verified."),
    Reason.HASH_MISMATCH: ("Changed image", "The file is not the one that the list's checksum describes."),
    Reason.NOT_AN_IMAGE: ("Not an image", "The file is not a whole JPEG, PNG, WebP, GIF, AVIF, HEIC, BMP or TIFF."),
    Reason.DECODER_CRASH: ("Crashes the decoder", "The image crashes the decoder."),
    Reason.TOO_MANY_PIXELS: ("Too many pixels", "The image has more pixels than the limit."),
    Reason.EXTREME_ASPECT: ("Thin strip", "One side of the image is over 100 times as long as the other."),
    Reason.SMALL_FILE: ("File too small", "The file has fewer bytes than the filter asks for."),
    Reason.SMALL_SIDE: ("Image too small", "The image's shorter side is below the filter's limit."),
    Reason.ASPECT_RATIO: ("Too wide or tall", "The image is further from square than the filter allows."),
    Reason.PLACEHOLDER: ("Placeholder", "The host sent an “image unavailable” picture."),
    Reason.LOW_SIMILARITY: ("Low score", "The caption matches the image less well than the threshold asks."),
    Reason.NOT_IN_TOP: ("Not in the top", "The pair is outside the top fraction that was kept."),
    Reason.EXCLUDED: ("In an excluded set", "An excluded dataset has this image, or a near-copy of it."),
    Reason.DUPLICATE: ("Copy", "The same file was kept under another name."),
    Reason.NEAR_DUPLICATE: ("Near-copy", "A larger or better version of the image was kept."),
    Reason.OVER_CAP: ("Over a cap", "Enough better pairs with the same value were kept."),
    Reason.NOT_SAMPLED: ("Not sampled", "The pair was left out of a sample, or is in another part of a split."),
    Reason.TAKEN_DOWN: ("Taken down", "The row is on a takedown list, and its URL and caption were erased."),
}
EXPLANATIONS = {reason: Explanation(*_WORDS[reason]) for reason in Reason}
