import os
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _state_home_of_shared_fixtures(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state-home"))


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """Where agents without --state keep theirs: never the real home, and no other test's."""
    folder = tmp_path_factory.getbasetemp() / "state-homes" / os.urandom(8).hex()
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def shared():
    """The folder of public captures and flows, which is not part of the repository."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the public data sets in ../shared, which are not part of the repository")
    return folder
