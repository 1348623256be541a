"""What can be trained on windows: the TCN, and the first paper's baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import Tensor, nn

from dohwatch_models.evidence import OUTPUTS, SURE
from dohwatch_models.examples import Examples
from dohwatch_models.features import LOCAL_CHANNELS, STEP_CHANNELS, Floats, Windows
from dohwatch_models.manifest import Architecture
from dohwatch_models.training import fit
from dohwatch_models.training.network import Network, Standardise
from dohwatch_models.training.pruned import Pruned
from dohwatch_models.training.sampling import Sampler

Predictor = Callable[[Windows], Floats]

_MIN_STEPS = 40
_SVM_WINDOWS = 12_000  # its cost grows with the square of this
_XGBOOST_WINDOWS = 200_000


@dataclass(frozen=True)
class Learner:
    architecture: Architecture
    steps: int
    seed: int = 0
    advance: fit.Advance = lambda _: None  # told of each step

    @staticmethod
    def steps_for(examples: Examples, epochs: float) -> int:
        return max(ceil(epochs * len(examples) / fit.BATCH), _MIN_STEPS)

    def network(self, examples: Examples) -> Network:
        torch.manual_seed(self.seed)
        network = Network(self.architecture)
        fit.fit(network, Sampler(examples, self.seed), self.steps, self.advance)
        return network

    def tcn(self, examples: Examples) -> Predictor:
        return partial(fit.predict, Pruned(self.network(examples)))

    def lstm(self, examples: Examples) -> Predictor:
        torch.manual_seed(self.seed)
        sampler = Sampler(examples, self.seed)
        network = _Recurrent(self.architecture, sampler.draw(fit.SAMPLE).windows)
        fit.descend(network, sampler, self.steps, fit.LEARNING_RATE, lambda _: self.advance(1))
        return partial(fit.predict, network)

    def svm(self, examples: Examples) -> Predictor:
        pipeline = make_pipeline(StandardScaler(), SVC(C=10))
        return self._on_statistics(
            examples, _SVM_WINDOWS, pipeline, lambda model, x: model.decision_function(x)
        )

    def xgboost(self, examples: Examples) -> Predictor:
        from xgboost import XGBClassifier

        trees = XGBClassifier(n_estimators=300, max_depth=7, learning_rate=0.1, random_state=self.seed)
        return self._on_statistics(
            examples, _XGBOOST_WINDOWS, trees, lambda model, x: model.predict(x, output_margin=True)
        )

    def _on_statistics(
        self, examples: Examples, most: int, untrained: Any, margin: Callable[[Any, Floats], Any]
    ) -> Predictor:
        """A classifier of f_local for each output whose two answers both occur."""
        windows, targets, weights = Sampler(examples, self.seed).draw(min(most, self.steps * fit.BATCH))
        models = {}
        for output in range(OUTPUTS):
            known = weights[:, output] > 0
            if len(np.unique(targets[known, output])) == 2:
                models[output] = clone(untrained).fit(windows.local[known], targets[known, output])
        self.advance(self.steps)

        def predict(windows: Windows) -> Floats:
            scores = np.full((len(windows), OUTPUTS), -SURE, np.float32)
            for output, model in models.items():
                scores[:, output] = margin(model, windows.local)
            return scores

        return predict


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
