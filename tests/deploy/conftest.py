import os
import shutil

import pytest

from tests.deploy.containers import Engine
from tests.deploy.images import images
from tests.deploy.network import Network


@pytest.fixture(scope="session")
def image_set(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("making containers needs root")
    for program in ("setcap", "setpriv", "redis-server"):
        if not shutil.which(program):
            pytest.skip(f"needs {program} on PATH")
    return images(tmp_path_factory.mktemp("images"))


@pytest.fixture
def network():
    with Network() as made:
        yield made


@pytest.fixture
def engine(image_set, network, tmp_path):
    with Engine(tmp_path, image_set) as made:
        yield made
