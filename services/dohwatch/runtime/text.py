"""Text for people: safe to show though it came from traffic or peers, and laid out."""

from collections.abc import Iterable, Iterator, Sequence


def printable(text: str) -> str:
    """With control characters spelled out, so that a terminal cannot take them for commands."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word. It is empty if no known word is like it."""
    from difflib import get_close_matches

    return "".join(f"; did you mean {match}?" for match in get_close_matches(word, list(known), 1))


def aligned(table: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
