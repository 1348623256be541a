"""Brings a cloud's state from an earlier release up to date."""

from collections.abc import Callable
from pathlib import Path

from dohwatch.rollout.store import FOLDER, BundleStore
from dohwatch_models import manifest


def copy_start_from_releases(state: Path, copy: Path, is_start: Callable[[Path], bool]) -> None:
    """0.2.0 kept no copy of the shipped bundle that its rounds began from, but a release may still be one."""
    bundles = BundleStore(state / FOLDER)
    if found := next(filter(is_start, (bundles.folder / digest for digest in bundles.index.history)), None):
        manifest.write(copy, *manifest.read(found))
