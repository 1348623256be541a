"""Brings a cloud's state from an earlier release up to date."""

from collections.abc import Callable
from pathlib import Path

from dohwatch.federation.checkpoint import Checkpoint
from dohwatch.rollout.store import FOLDER, BundleStore
from dohwatch_models import manifest
from dohwatch_models.federated import kernel
from dohwatch_models.federated.plan import Layers


def default_layers(state: Path) -> Layers:
    """Up to 0.3.0 the default was `fuse`, and a federation that began so goes on so."""
    family = Checkpoint.family_in(state)
    return Layers.FUSE if family and not family.startswith(kernel.NAME) else Layers.KERNEL


def copy_start_from_releases(state: Path, copy: Path, is_start: Callable[[Path], bool]) -> None:
    """0.2.0 kept no copy of the shipped bundle that its rounds began from, but a release may still be one."""
    bundles = BundleStore(state / FOLDER)
    if found := next(filter(is_start, (bundles.folder / digest for digest in bundles.index.history)), None):
        manifest.write(copy, *manifest.read(found))
