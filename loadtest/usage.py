"""Reports what is wrong with an experiment's input as its parser reports a wrong option."""

from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager

from dohwatch_common.errors import InputError


@contextmanager
def explaining(parser: ArgumentParser) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
