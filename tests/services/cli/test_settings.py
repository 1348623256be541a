"""The configuration file and the check of variables, through the real commands up to the point of serving."""

import os
import re
from pathlib import Path

import pytest

from dohwatch.cli.main import application
from dohwatch_common.errors import InputError
from harness.processes import ROOT
from tests.services.command import run

SERVICE_LINKS = {
    "DOHWATCH_PORT": "tcp://10.96.0.7:8000",
    "DOHWATCH_SERVICE_HOST": "10.96.0.7",
    "DOHWATCH_PORT_8000_TCP": "tcp://10.96.0.7:8000",
    "DOHWATCH_EDGE_PORT": "tcp://10.96.0.8:50051",
    "DOHWATCH_EDGE_SERVICE_PORT": "50051",
    "DOHWATCH_EDGE_SERVICE_PORT_GRPC": "50051",
    "DOHWATCH_EDGE_PORT_50051_TCP_ADDR": "10.96.0.8",
    "DOHWATCH_METRICS_PORT": "tcp://10.96.0.9:9100",
}


@pytest.fixture
def settings_of(tmp_path, monkeypatch):
    """The settings with which a command would start its service."""
    for name in [name for name in os.environ if name.startswith("DOHWATCH_")]:
        monkeypatch.delenv(name)
    started = []
    monkeypatch.setattr("dohwatch.runtime.process.serve", lambda _, start, __: start())
    for starter in ("agent.server.running_agent", "cli.pair.running_pair", "edge.server.running_edge"):
        monkeypatch.setattr(f"dohwatch.{starter}", lambda settings, *_: started.append(settings))

    def start(command, *arguments, config=None, **variables):
        if config is not None:
            (tmp_path / "dohwatch.toml").write_text(config)
            arguments = *arguments, "--config", str(tmp_path / "dohwatch.toml")
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        application(command)([command, *arguments], standalone_mode=False)
        return started.pop()

    return start


@pytest.mark.parametrize("command", ["agent", "up"])
def test_the_command_line_overrides_variables_which_override_the_file(settings_of, command):
    config = """
        interface = ["a", "b"]
        port = 1
        threads = 1
        quiet-period = 1
        no-promiscuous = true
        no-names = true
        own-resolvers = "192.0.2.53"
        alpha = 2
        eve = "/x y/eve.json"
    """
    variables = {"DOHWATCH_PORT": "2", "DOHWATCH_THREADS": "2", "DOHWATCH_NO_NAMES": "false"}
    settings = settings_of(command, "--port", "3", config=config, **variables)
    watch = settings.watch
    assert (settings.port, settings.threads, watch.quiet_s, settings.scheduling.alpha) == (3, 2, 1, 2.0)
    assert (watch.capture.interfaces, watch.capture.promiscuous, watch.names) == (("a", "b"), False, True)
    assert (watch.receivers.eve, settings.lists.own_resolvers) == (Path("/x y/eve.json"), ["192.0.2.53"])


def test_a_variable_can_name_the_file_and_an_edge_reads_one_too(settings_of, tmp_path):
    (tmp_path / "edge.toml").write_text('\ufeffmetrics-port = 9100\nzone = "north"')
    settings = settings_of("edge", DOHWATCH_CONFIG=str(tmp_path / "edge.toml"))
    assert (settings.metrics_port, settings.zone) == (9100, "north")


def test_the_units_file_is_valid_with_and_without_its_examples(settings_of):
    shipped = (ROOT / "deploy/systemd/dohwatch.toml").read_text()
    assert settings_of("agent", config=shipped).watch.capture.interfaces == ("any",)
    uncommented = re.sub(r"^# (?=\S+ = )", "", shipped, flags=re.MULTILINE)
    assert settings_of("agent", config=uncommented).watch.receivers.webhook_template == "slack"


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('interfaces = ["a"]', "no setting 'interfaces'; did you mean interface?"),
        ("quiet_period = 5", "did you mean quiet-period?"),
        ('webhook = "https://a.example/s3cret"', "did you mean webhook-file?"),
        ('[agent]\ninterface = "a"', "no setting 'agent'"),
        ('config = "other.toml"', "no setting 'config'"),
        ("port = 70000", "port: "),
        ("port = 80.5", "port: "),
        ("port = true", "port: must be a string or a number"),
        ('host = ["a", "b"]', "host: must be a string or a number"),
        ('state = ""', "state: must not be empty"),
        ('no-names = "no"', "no-names: must be true or false"),
        ("alpha = nan", "alpha: must be a finite number"),
        ('policy = "near"', "policy: "),
        ("interface = eth0", "is not valid TOML: Invalid value (at line 1"),
    ],
)
def test_a_bad_setting_is_refused_with_its_file_and_key(settings_of, config, words):
    with pytest.raises(InputError, match=r"dohwatch\.toml") as refused:
        settings_of("agent", config=config)
    assert words in str(refused.value)
    assert "s3cret" not in str(refused.value)


def test_a_missing_file_is_refused(settings_of, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        settings_of("agent", "--config", str(tmp_path / "missing"))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("INTERFACES", "INTERFACE"),
        ("IFACE", "INTERFACE"),
        ("interface", "INTERFACE"),
        ("WEBHOOK_URL", "WEBHOOK"),
        ("STATE_DIR", "STATE"),
        ("PROT", "PORT"),
    ],
)
def test_a_misspelt_variable_is_refused_with_the_right_name(settings_of, typed, meant):
    with pytest.raises(
        InputError, match=f"DOHWATCH_{typed} is not a setting; did you mean DOHWATCH_{meant}[?]"
    ):
        settings_of("agent", **{f"DOHWATCH_{typed}": "x"})


def test_a_variable_that_may_be_the_users_own_is_only_reported(settings_of, capsys):
    assert settings_of("agent", DOHWATCH_VERSION="1", DOHWATCH_EPSILOM="3")
    first, second = capsys.readouterr().err.splitlines()
    assert first.endswith("DOHWATCH_EPSILOM is not a setting, and is ignored; did you mean DOHWATCH_EPSILON?")
    assert "DOHWATCH_VERSION is not a setting" in second


def test_a_similar_name_beside_the_right_one_is_only_reported(settings_of, capsys):
    assert settings_of("agent", DOHWATCH_STATE_DIR="/a", DOHWATCH_STATE="/a/b").state == Path("/a/b")
    assert "DOHWATCH_STATE_DIR is not a setting, and is ignored" in capsys.readouterr().err


def test_variables_of_kubernetes_and_of_other_commands_pass_in_silence(settings_of, capsys):
    others = {"DOHWATCH_EDGES": "2", "DOHWATCH_FORMAT": "csv", "DOHWATCH_LISTS": "/lists"}
    assert settings_of("agent", **SERVICE_LINKS, **others).port == 8000
    assert capsys.readouterr().err == ""


def test_each_variable_in_the_deployments_and_the_manual_is_known(settings_of, capsys):
    files = [ROOT / "docker-compose.yml", *ROOT.glob("k8s/**/*.yaml"), *ROOT.glob("docs/*.md")]
    names = {name for file in files for name in re.findall(r"DOHWATCH_[A-Z_]+", file.read_text())}
    assert settings_of("agent", **dict.fromkeys(names - {"DOHWATCH_INTERFACES"}, ""))
    assert capsys.readouterr().err == ""


def test_the_program_ends_with_one_line_and_status_2(monkeypatch):
    monkeypatch.setenv("DOHWATCH_FAILON", "tunnel")
    done = run("scan", "-")
    assert done.returncode == 2
    assert done.stderr == "dohwatch: DOHWATCH_FAILON is not a setting; did you mean DOHWATCH_FAIL_ON?\n"
