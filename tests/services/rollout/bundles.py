"""Bundles to release: sound ones, and ones that only a check at load can tell from them."""

import io

import msgspec
import numpy as np

from dohwatch_models import bundle, manifest
from dohwatch_models.runtime import CHECKS_FILE

COMPACT, PAPER = bundle.locate("compact"), bundle.locate("paper")


def variant(folder, files=None, **fields):
    """`compact` with other files or another manifest, and hashes to match."""
    found, contents = manifest.read(COMPACT)
    manifest.write(folder, msgspec.structs.replace(found, **fields), contents | (files or {}))
    return folder


def with_other_answers(folder):
    with np.load(COMPACT / CHECKS_FILE) as checks:
        arrays = {
            name: checks[name] + name.endswith("fuse.out") * 5 if "fuse" in name else checks[name]
            for name in checks
        }
    content = io.BytesIO()
    np.savez(content, **arrays)
    return variant(folder, {CHECKS_FILE: content.getvalue()})


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
