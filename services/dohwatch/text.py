"""Text from traffic or peers, made safe to show."""


def printable(text: str) -> str:
    """With control characters spelled out, so that a terminal cannot take them for commands."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
