"""Kernels are compiled once, rebuilt when any of their sources changes, and checked when they run."""

import os
import subprocess
import sys

import numpy as np
import pytest

from dohwatch_common.native import new, store
from dohwatch_flows.capture.formats import Cursor, index_packets
from dohwatch_flows.packets import PACKET

ENTRY = """
from dohwatch_common.native import Bytes, kernel, store
from sample.callee import scaled

@kernel
def pick(data: Bytes, index: int) -> int:
    return scaled(data[index])
"""
CALLEE = """
from dohwatch_common.native import compiled, store

@compiled
def scaled(value: int) -> int:
    return value * {}
"""
USER = """
import logging, sys, numpy as np
from dohwatch_common.native import prepare, store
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


def run(package, **variables):
    places = {"XDG_CACHE_HOME": package.parent / "cache", "TMPDIR": package.parent, "CACHE_DIRECTORY": ""}
    environment = os.environ | {name: str(value) for name, value in (places | variables).items()}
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
    for damaged in (saved.read_bytes()[:-9], b"7"):
        saved.write_bytes(damaged)
        assert run(package) == "compiling 15 False"


def test_the_users_cache_serves_when_the_package_cannot_be_written_to(package):
    (package / "__pycache__").write_text("")  # unlike a permission, this stops root too
    assert [run(package), run(package)] == ["compiling 6 False", "6 False"]
    assert list((package.parent / "cache").rglob("*.kernels"))


def test_a_user_without_a_home_compiles_once(package):
    (package / "__pycache__").write_text("")
    homeless = {"HOME": "/nonexistent", "XDG_CACHE_HOME": ""}
    assert [run(package, **homeless), run(package, **homeless)] == ["compiling 6 False", "6 False"]
    cache = package.parent / f"dohwatch-cache-{os.geteuid()}"
    assert cache.stat().st_mode & 0o777 == 0o700
    service = cache.rename(package.parent / "service")
    assert run(package, **homeless, CACHE_DIRECTORY=f"{service}:{package}") == "6 False"


def test_a_cache_that_another_user_could_change_is_not_read(package, monkeypatch):
    (package / "__pycache__").write_text("")
    run(package)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setenv("XDG_CACHE_HOME", str(package.parent / "cache"))
    (saved,) = package.parent.rglob("*.kernels")
    for folder in saved.parents[:3]:
        for mode in (0o770, 0o707):
            folder.chmod(mode)
            assert store.saved("sample.entry") is None
        folder.chmod(0o1777)  # as /tmp is
        assert bool(store.saved("sample.entry")) == (folder.name == "cache")
        folder.chmod(0o700)
        if os.geteuid() == 0:
            os.chown(folder, 12345, -1)
            assert store.saved("sample.entry") is None
            os.chown(folder, 0, -1)
        assert store.saved("sample.entry")


def test_a_bad_index_or_array_raises():
    cursor, packets = new(Cursor), np.empty(1, PACKET)
    cursor.at = -100
    with pytest.raises(RuntimeError, match="out of bounds"):
        index_packets(cursor, np.zeros(200, np.uint8), packets)
    for wrong in (np.zeros(200, np.int32), np.zeros(200, np.uint8)[::2]):
        with pytest.raises(TypeError):
            index_packets(cursor, wrong, packets)
