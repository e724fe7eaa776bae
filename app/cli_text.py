def printable(text: str) -> str:
    """Untrusted text, which must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
