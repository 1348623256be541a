"""Kernels are compiled once, rebuilt when any of their sources changes, and checked when they run."""

import os
import subprocess
import sys

import numpy as np
import pytest

from dohwatch_common.native import new
from dohwatch_flows.capture.formats import Cursor, index_packets
from dohwatch_flows.packets import PACKET

ENTRY = """
from dohwatch_common.native import Bytes, kernel
from sample.callee import scaled

@kernel
def pick(data: Bytes, index: int) -> int:
    return scaled(data[index])
"""
CALLEE = """
from dohwatch_common.native import compiled

@compiled
def scaled(value: int) -> int:
    return value * {}
"""
USER = """
import logging, sys, numpy as np
from dohwatch_common.native import prepare
from sample.entry import pick

logging.basicConfig(stream=sys.stdout, format="%(message).9s")
prepare(pick)
print(pick(np.arange(4, dtype=np.uint8), 3), "numba" in sys.modules)
"""


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "sample"
    folder.mkdir()
    for name, text in {"__init__": "", "entry": ENTRY, "callee": CALLEE.format(2)}.items():
        (folder / f"{name}.py").write_text(text)
    return folder


def run(package):
    environment = os.environ | {"XDG_CACHE_HOME": str(package.parent / "cache")}
    command = [sys.executable, "-B", "-c", USER]
    return (
        subprocess.check_output(command, cwd=package.parent, env=environment, text=True)
        .replace("\n", " ")
        .strip()
    )


def test_an_edit_to_a_callee_or_a_damaged_cache_brings_a_rebuild(package):
    assert [run(package), run(package)] == ["compiling 6 False", "6 False"]
    (package / "callee.py").write_text(CALLEE.format(5))
    assert run(package) == "compiling 15 False"
    (saved,) = package.rglob("*.kernels")
    saved.write_bytes(saved.read_bytes()[:-9])
    assert run(package) == "compiling 15 False"


def test_the_users_cache_serves_when_the_package_cannot_be_written_to(package):
    (package / "__pycache__").write_text("")  # unlike a permission, this stops root too
    assert [run(package), run(package)] == ["compiling 6 False", "6 False"]
    assert list((package.parent / "cache").rglob("*.kernels"))


def test_a_bad_index_or_array_raises():
    cursor, packets = new(Cursor), np.empty(1, PACKET)
    cursor.at = -100
    with pytest.raises(RuntimeError, match="out of bounds"):
        index_packets(cursor, np.zeros(200, np.uint8), packets)
    for wrong in (np.zeros(200, np.int32), np.zeros(200, np.uint8)[::2]):
        with pytest.raises(TypeError):
            index_packets(cursor, wrong, packets)
