import pytest

from tests.flows.live.wiring import network  # noqa: F401


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "list").write_bytes(text.encode())
        return tmp_path / "list"

    return save
