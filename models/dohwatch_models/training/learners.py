"""What can be trained on windows: the TCN, and the first paper's baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil

import numpy as np
import torch
from msgspec.structs import replace
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import Tensor, nn

from dohwatch_models.boost import Boost
from dohwatch_models.evidence import OUTPUTS, SURE
from dohwatch_models.examples import Examples
from dohwatch_models.features import LOCAL_CHANNELS, STEP_CHANNELS, Floats, Windows
from dohwatch_models.manifest import Architecture
from dohwatch_models.simulation.flows import simulated
from dohwatch_models.training import fit
from dohwatch_models.training.boosting import fit_boost
from dohwatch_models.training.model import Trained
from dohwatch_models.training.network import TREES, Network, Standardise
from dohwatch_models.training.sampling import Sampler

Predictor = Callable[[Windows], Floats]

_MIN_STEPS = 40
_DRAWS_EACH, _MOST_SIMULATED = 6, 400_000  # a simulated flow is redrawn this often, as far as memory allows
_SVM_WINDOWS = 12_000  # its cost grows with the square of this
_FEWER_FOR_TREES, _MOST_FOR_TREES = 3, 800_000  # windows, against those that a network is shown


@dataclass(frozen=True)
class Learner:
    architecture: Architecture
    steps: int
    seed: int = 0
    advance: fit.Advance = lambda _: None  # told of each step
    simulated_share: float = 0.0  # of the windows drawn
    pretraining: int = 0  # steps on simulated flows alone, taken once: every model starts from them

    @staticmethod
    def steps_for(examples: Examples, epochs: float) -> int:
        return max(ceil(epochs * len(examples) / fit.BATCH), _MIN_STEPS)

    @cached_property
    def _simulated(self) -> Examples | None:
        steps = self.pretraining + self.simulated_share * self.steps
        count = min(ceil(steps * fit.BATCH / _DRAWS_EACH), _MOST_SIMULATED)
        return simulated(count, self.seed) if count else None

    @cached_property
    def _pretrained(self) -> dict[str, Tensor]:
        """It has seen no source, so it suits every fold. So many flows need no dropout."""
        assert self._simulated is not None
        torch.manual_seed(self.seed)
        network = Network(replace(self.architecture, dropout=0.0))
        sampler = Sampler(self._simulated, self.seed)
        fit.pretrain(network, sampler, self.pretraining, self.advance)
        return network.state_dict()

    def sampler(self, examples: Examples) -> Sampler:
        return Sampler(examples, self.seed, self._simulated, self.simulated_share)

    def model(self, examples: Examples) -> Trained:
        """What a bundle holds: the TCN, and trees if the architecture has any."""
        start = self._pretrained if self.pretraining else None
        torch.manual_seed(self.seed)
        network, sampler = Network(self.architecture), self.sampler(examples)
        fit.fit(network, sampler, self.steps, self.advance, start)
        trees = self.architecture.trees
        return Trained.blend(network, self._boost(sampler, trees) if trees else Boost({}))

    def tcn(self, examples: Examples) -> Predictor:
        return self.model(examples).predict

    def lstm(self, examples: Examples) -> Predictor:
        torch.manual_seed(self.seed)
        sampler = self.sampler(examples)
        network = _Recurrent(self.architecture, sampler.draw(fit.SAMPLE).windows)
        fit.descend(network, sampler, self.steps, fit.LEARNING_RATE, lambda _: self.advance(1))
        return partial(fit.predict, network)

    def svm(self, examples: Examples) -> Predictor:
        """A classifier of f_local for each output whose two answers both occur."""
        drawn = self.sampler(examples).statistics(min(_SVM_WINDOWS, self.steps * fit.BATCH))
        models = {
            output: make_pipeline(StandardScaler(), SVC(C=10)).fit(*lesson[:2])
            for output in range(OUTPUTS)
            if (lesson := drawn.lesson(output))
        }
        self.advance(self.steps)

        def predict(windows: Windows) -> Floats:
            scores = np.full((len(windows), OUTPUTS), -SURE, np.float32)
            for output, model in models.items():
                scores[:, output] = model.decision_function(windows.local)
            return scores

        return predict

    def xgboost(self, examples: Examples) -> Predictor:
        boost = self._boost(self.sampler(examples), TREES)
        self.advance(self.steps)
        return lambda windows: boost.add(np.zeros((len(windows), OUTPUTS), np.float32), windows.local)

    def _boost(self, sampler: Sampler, trees: int) -> Boost:
        count = min((self.pretraining + self.steps) * fit.BATCH // _FEWER_FOR_TREES, _MOST_FOR_TREES)
        return fit_boost(sampler.statistics(count), trees, self.seed)


class _Recurrent(nn.Module):
    """The same inputs and the same last layers as the TCN, with an LSTM in its place."""

    def __init__(self, shape: Architecture, sample: Windows) -> None:
        super().__init__()
        self.steps, self.local = Standardise(STEP_CHANNELS), Standardise(LOCAL_CHANNELS)
        self.steps.fit(torch.from_numpy(sample.steps))
        self.local.fit(torch.from_numpy(sample.local))
        self.lstm = nn.LSTM(STEP_CHANNELS, shape.filters, batch_first=True)
        self.fuse = nn.Sequential(
            nn.Linear(shape.filters + LOCAL_CHANNELS, shape.hidden),
            nn.ReLU(),
            nn.Linear(shape.hidden, shape.hidden),
            nn.ReLU(),
            nn.Linear(shape.hidden, OUTPUTS),
        )

    def forward(self, steps: Tensor, local: Tensor) -> Tensor:
        sequence, _ = self.lstm(self.steps(steps))
        logits: Tensor = self.fuse(torch.cat([sequence[:, -1], self.local(local)], 1))
        return logits
