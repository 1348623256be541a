import os

import pytest

from tests.containers.podman import build_all, configure


@pytest.fixture(scope="session", autouse=True)
def _images():
    if "SANDBOX_GROUPS" not in os.environ:
        pytest.exit("these tests start real engines, so only tests/containers/run may run them")
    configure()
    build_all()
