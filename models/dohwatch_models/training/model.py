"""A trained network with its trees, before it becomes a bundle."""

from typing import NamedTuple

import numpy as np
import torch

from dohwatch_models.boost import Boost
from dohwatch_models.evidence import DNS, OUTPUTS, TUNNEL
from dohwatch_models.features import Floats, Windows
from dohwatch_models.training import fit
from dohwatch_models.training.network import Network
from dohwatch_models.training.pruned import Pruned

# The trees' share of each logit. On sources left out, the network adds recall of DNS but misplaces tunnels.
_TREES_SAY = {DNS: 0.65, TUNNEL: 0.9}


class Trained(NamedTuple):
    network: Network
    boost: Boost

    @classmethod
    def blend(cls, network: Network, boost: Boost) -> "Trained":
        """From two parts that were each trained to answer alone."""
        say = np.zeros(OUTPUTS, np.float32)
        say[list(boost.trees)] = [_TREES_SAY[output] for output in boost.trees]
        blended = cls(network, boost)
        blended._scale(1 - say, say)
        return blended

    def predict(self, windows: Windows) -> Floats:
        return self.boost.add(fit.predict(Pruned(self.network), windows), windows.local)

    @torch.no_grad()
    def calibrate(self, slope: Floats, shift: Floats) -> None:
        self._scale(slope, slope)
        self.network.decide.bias.add_(torch.from_numpy(shift))

    @torch.no_grad()
    def _scale(self, of_network: Floats, of_trees: Floats) -> None:
        self.network.decide.weight.mul_(torch.from_numpy(of_network)[:, None])
        self.network.decide.bias.mul_(torch.from_numpy(of_network))
        for output, trees in self.boost.trees.items():
            trees.nodes["value"] *= of_trees[output]
