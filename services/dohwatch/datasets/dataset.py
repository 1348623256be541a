"""Labelled traffic in two forms: flows to learn from, and captures to judge as a scan would."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from dohwatch_flows.slices import Slices
from dohwatch_models.examples import Example, Examples


@dataclass(frozen=True)
class LabelledCapture:
    """What one scan would see: a file, the files of a rotated capture, or the flows of one `capture`."""

    name: str
    batches: list[Slices]  # as a meter gives them, with the connections that have no label
    examples: list[Example]
    example_of: dict[int, int]  # for each labelled connection's id, the place of its first example


@dataclass(frozen=True)
class Dataset:
    captures: list[LabelledCapture]
    examples: Examples  # those of each capture in turn

    @classmethod
    def of(cls, captures: Iterable[LabelledCapture]) -> Self:
        labelled = [capture for capture in captures if capture.examples]
        return cls(labelled, Examples.of([example for each in labelled for example in each.examples]))
