import pytest

from dohwatch.runtime.state import NoDefaultFolder, claimed_by_default, default_folder


@pytest.mark.parametrize("variable", ["", "relative"])
def test_without_a_usable_variable_state_is_kept_in_the_home(monkeypatch, tmp_path, variable):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", variable)
    assert default_folder() == tmp_path / ".local/state/dohwatch"


def test_two_agents_each_get_their_own_folder_again_in_any_order(state_home):
    with claimed_by_default("eth0") as first, claimed_by_default("eth1") as second:
        assert (first, second) == (state_home / "dohwatch", state_home / "dohwatch/agent-2")
        assert first.stat().st_mode & 0o777 == 0o700
    with claimed_by_default("eth1") as earlier, claimed_by_default("eth0") as later:
        assert (later, earlier) == (first, second)
    with claimed_by_default("eth2") as renamed:
        assert renamed == first


def test_a_home_that_cannot_be_written_is_named_with_the_way_out(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
    with pytest.raises(NoDefaultFolder, match=r"/dev/null/dohwatch: .*--state DIR"), claimed_by_default(""):
        pass
