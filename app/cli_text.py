def printable(text: str) -> str:
    """A stranger's text, which must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
