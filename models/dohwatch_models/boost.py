"""Boosted trees on f_local, whose logits are added to the network's on the agent.

A network is surest where it has seen least, and trees are not, so the two together raise fewer false alarms.
"""

from collections.abc import Mapping
from typing import Self

from dohwatch_models.evidence import DNS, TUNNEL
from dohwatch_models.features import Floats
from dohwatch_models.trees import Trees, Walker

FILES = {DNS: "dns.trees.npz", TUNNEL: "tunnel.trees.npz"}


class Boost:
    def __init__(self, trees: Mapping[int, Trees]) -> None:
        """`trees` holds an ensemble for each of the outputs that has one."""
        self.trees = trees
        self._walker: Walker | None = None

    @classmethod
    def from_files(cls, contents: Mapping[str, bytes]) -> Self:
        """Ready to serve: faster than in training, but deaf to later changes of `trees`."""
        boost = cls(
            {output: Trees.from_bytes(contents[name]) for output, name in FILES.items() if name in contents}
        )
        boost._walker = Walker(list(boost.trees.values())) if boost.trees else None
        return boost

    def to_files(self) -> dict[str, bytes]:
        return {FILES[output]: trees.to_bytes() for output, trees in self.trees.items()}

    def add(self, logits: Floats, local: Floats) -> Floats:
        """Adds to `logits` in place."""
        if self.trees:
            walk = self._walker or Walker(list(self.trees.values()))
            for output, sums in zip(self.trees, walk(local), strict=True):
                logits[:, output] += sums
        return logits
