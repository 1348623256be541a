"""The split TCN at run time: head on the agent, tail on either side, fuse on the agent."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_flows.batch import FlowBatch
from dohwatch_models import features, trees
from dohwatch_models.boost import Boost
from dohwatch_models.card import ModelCard
from dohwatch_models.features import Floats, Windows, sequence
from dohwatch_models.manifest import Manifest
from dohwatch_models.runtime import CHECKS_FILE, Graph, verify

PARTS = ("head", "tail", "fuse")
# Faster copies, which run in the place of a float head and tail. Those stay, for a federation to train.
INT8_COPIES = {"head": "head-int8", "tail": "tail-int8"}
KERNEL_FILE = "kernel.onnx"  # what a federation has learned: shifts of the logits, from the inputs of `fuse`
_CACHED_ACTIVATIONS = 8192  # windows times filters that stay in the CPU's cache
_KERNEL_ROWS = 128  # likewise, for its thousand features
_PLANNED_WINDOWS = 48  # fewer do not repay the calls that a plan of their own takes


class SplitModel:
    """A window's scores depend neither on its batch-mates nor on where `tail` ran."""

    of_columns = None
    limits: Sequence[str] = ()

    def __init__(self, manifest: Manifest, contents: Mapping[str, bytes]) -> None:
        if manifest.features not in features.VERSIONS or manifest.architecture is None:
            raise InputError(
                f"bundle {manifest.name!r} reads version {manifest.features} of the record features; "
                f"this dohwatch computes versions up to {features.VERSION}"
            )
        copied = any(f"{name}.onnx" in contents for name in INT8_COPIES.values())
        parts = [INT8_COPIES.get(part, part) if copied else part for part in PARTS]
        head, tail, fuse = map("{}.onnx".format, parts)
        if missing := [name for name in (head, tail, fuse, CHECKS_FILE) if name not in contents]:
            raise InputError(f"bundle {manifest.name!r} is damaged: its manifest lists no {missing[0]}")
        self.manifest = manifest
        self.name = manifest.name
        self.card = ModelCard(manifest.name, manifest.thresholds, manifest.prior_shift)
        self.hash = manifest.hash
        self.k = manifest.architecture.k
        rows = max(_CACHED_ACTIVATIONS // manifest.architecture.filters, 1)
        self._head = Graph(contents[head], rows=rows)
        self._tail = Graph(contents[tail], rows=rows)
        self._fuse = Graph(contents[fuse])
        if self._fuse.last_input_width != features.LOCAL_WIDTHS[manifest.features]:
            raise InputError(
                f"bundle {manifest.name!r} is damaged: its manifest names version {manifest.features} "
                f"of the record features, which {fuse} does not read"
            )
        self._kernel = Graph(contents[KERNEL_FILE], rows=_KERNEL_ROWS) if KERNEL_FILE in contents else None
        self._boost = Boost.from_files(contents)
        verify(dict(zip(parts, (self._head, self._tail, self._fuse), strict=True)), contents[CHECKS_FILE])
        heads, tails = self._head.plans(), self._tail.plans()
        self._plans = [(records, heads[records], tails[records]) for records in sorted(heads)]
        self.activation_bytes = self._head.width
        self.enhance_dims = self._tail.width

    @property
    def split(self) -> Self:
        return self

    @property
    def kernels(self) -> list[ModuleType]:
        """The compiled code that it calls, the slowest to compile first."""
        return [features.VERSIONS[self.manifest.features], *([trees] if self._boost.trees else []), sequence]

    def windows(self, flows: FlowBatch) -> Windows:
        return features.windows(flows, self.manifest.features)

    def head(self, steps: Floats) -> NDArray[np.uint8]:
        """Standardisation, the first k blocks and the quantised bottleneck."""
        return self._head(steps)

    def tail(self, activations: NDArray[np.uint8]) -> Floats:
        """The other blocks and PCA, giving f_enhance."""
        return self._tail(activations)

    def fuse(self, enhanced: Floats, local: Floats) -> Floats:
        """Calibrated logits from f_enhance and f_local: DNS, tunnel if DNS, HTTP framing if DNS."""
        logits = self._fuse(enhanced, local)
        if self._kernel:
            logits += self._kernel(enhanced, local)
        return self._boost.add(logits, local)

    def score(self, windows: Windows) -> Floats:
        """The whole model, on this machine. Short windows go by the shortest plan that enough of them fit.

        The plans matter for a large network: without them, a scan with `paper` takes twice the CPU time.
        """
        if len(windows) < _PLANNED_WINDOWS:
            return self.fuse(self.tail(self.head(windows.steps)), windows.local)
        enhanced = np.empty((len(windows), self.enhance_dims), np.float32)
        left = np.ones(len(windows), np.bool_)
        for records, head, tail in self._plans:
            rows = np.flatnonzero(left & (windows.records <= records))
            if len(rows) >= _PLANNED_WINDOWS:
                enhanced[rows], left[rows] = tail(head(windows.steps[rows, -1 - records :])), False
        enhanced[left] = self.tail(self.head(windows.steps if left.all() else windows.steps[left]))
        return self.fuse(enhanced, windows.local)
