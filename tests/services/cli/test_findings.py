"""`dohwatch findings` on state folders, and its marks in scans."""

import csv
import json

import pytest
from typer.testing import CliRunner

import dohwatch
from dohwatch.cli.main import application
from dohwatch.detect.finding import finding_id
from dohwatch.monitor.state_folders import StateFolders
from dohwatch_common.errors import InputError
from tests.flows.traffic import START, tls_connection
from tests.services.command import run
from tests.services.monitor.alerts.samples import row
from tests.services.monitor.casework import Casework
from tests.services.scanning.test_plain_dns import exfiltration, look_up, saved

ID = finding_id(row())


def findings(*arguments):
    done = CliRunner().invoke(
        application("findings"), ["findings", *map(str, arguments)], catch_exceptions=False
    )
    assert done.exit_code == 0, done.output
    return done.stdout


def listed(*arguments, command="list"):
    return list(map(json.loads, findings(command, "--format", "jsonl", *arguments).splitlines()))


@pytest.fixture
def agents(state_home):
    """What two agents without --state have left."""
    (state_home / "dohwatch/agent-2").mkdir(parents=True)
    first, second = Casework(state_home / "dohwatch"), Casework(state_home / "dohwatch/agent-2")
    first.sees(), first.sees(client=17), second.sees(verdict="tunnel", client=2)
    return first, second


def test_the_findings_of_every_agent_are_listed_and_filtered(agents):
    assert [each["client_ip"] for each in listed()] == ["10.0.0.2", "10.0.0.17", "10.0.0.1"]
    assert [each["alert_id"] for each in listed("--host", "10.0.0.1", "--until", "7d")] == [ID]
    assert [each["client_ip"] for each in listed("--limit", 1)] == ["10.0.0.2"]
    assert len(listed("--state", agents[1].file.path.parent)) == 1
    assert findings("list", "--since", "7d") == "No finding matches.\n"
    assert "write a date, or a duration like 12h" in run("findings", "list", "--since", "12").stderr
    assert findings("list").splitlines()[3].split()[:15] == [
        *(ID, "open", "dns", "DoH", "10.0.0.1", "a.example", "192.0.2.1:443", "1"),
        *("2023-11-14", "22:13:21", "<1", "s", "3.0", "kB", "6.0"),
    ]


def test_a_note_stays_text_in_terminals_and_spreadsheets(agents):
    findings("mark", ID, "handled", "--note", "=cmd\x1b[2J\n")
    for command in ("list", "marks"):
        assert "=cmd\\x1b[2J\\n" in findings(command)
        *_, last = csv.DictReader(findings(command, "--format", "csv").splitlines())
        assert (last["status"], last["note"]) == ("handled", "'=cmd\\x1b[2J\\n")


@pytest.mark.parametrize("by_id", [False, True])
def test_a_wider_mark_reaches_every_agent_and_is_undone(agents, by_id):
    findings("mark", "192.0.2.0/24", "sanctioned", "--tunnels", "--until", "7d")
    (mark,) = listed(command="marks")
    assert mark["until"] - mark["ts"] == pytest.approx(7 * 24 * 3600, abs=600)
    assert (len(listed("--status", "sanctioned")), StateFolders(None).sanctions().servers) == (
        3,
        ["192.0.2.0/24"],
    )
    findings("mark", mark["id"] if by_id else "192.0.2.0/24", "open")
    assert (len(listed("--status", "open")), listed(command="marks")) == (3, [])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["192.0.2.1"], "that it covers: 2."),
        (["192.0.2.1", "--tunnels"], "that it covers: 3."),
        (["a.example", "--at", "192.0.2.1"], "that it covers: 2."),
        (["10.0.0.1"], "must be a server's"),
        (["a.example"], "--at adds one"),
        (["a.example", "--scope", "domain", "--tunnels"], "as the finding shows it"),
    ],
)
def test_a_wider_mark_says_how_many_findings_it_covers_or_why_none(agents, arguments, words):
    said = CliRunner().invoke(application("findings"), ["findings", "mark", *arguments, "handled"]).stderr
    assert words in said
    assert ("alerts stop" in said) == bool(listed("--status", "handled"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["mark", "0" * 16, "false"], "there is no finding"),
        (["mark", ID[:8], "false"], "is no finding's id"),
        (["mark", "41", "false"], "is no finding's id"),
        (["mark", ID, "false", "--scope", "domain"], "has no domain"),
        (["mark", ID, "false", "--until", "soon"], "is not an ISO date"),
        (["mark", ID, "false", "--note", "x" * 3000], "note"),
        (["mark", "192.0.2.11/2", "false"], "host bits"),
        (["mark", "192.0.2.1", "false", "--client", ""], "--client is empty"),
        (["mark", "192.0.2.1", "open"], "there is no mark"),
        (["list", "--host", ""], "--host is empty"),
        (["list", "--state", "/nonexistent"], "there is no findings.sqlite"),
        (["list", "--state", "a", "--agent", "http://127.0.0.1:1"], "not both"),
    ],
)
def test_what_cannot_work_is_refused(agents, arguments, words):
    with pytest.raises(InputError, match=words):
        findings(*arguments)
    assert listed(command="marks") == []


@pytest.fixture
def capture(tmp_path):
    """Both clients say dns.example to a server, but only the first was given that address for it."""

    def to_resolver(client, server):
        return tls_connection(
            [80, -200], client=(client, 1000), server=(server, 853), sni="dns.example", start=START + 1
        )

    connections = to_resolver("10.0.0.1", "192.0.2.1"), to_resolver("10.0.0.2", "203.0.113.66")
    lookups = look_up("dns.example"), look_up("dns.example", "10.0.0.2")
    return saved(tmp_path, *lookups, *connections, exfiltration("10.0.0.3"))


def test_a_forged_name_is_not_allowed(capture, tmp_path):
    (tmp_path / "allow").write_text("*,dns.example\n")
    assert [each.client_ip for each in dohwatch.scan(capture, allow=tmp_path / "allow")] == [
        "10.0.0.2",
        "10.0.0.3",
    ]


def test_a_scan_treats_marked_rows_as_allowed_if_asked(capture):
    findings("mark", "dns.example", "sanctioned")
    findings("mark", "out.example", "false", "--scope", "domain", "--tunnels", "--note", "antivirus")
    assert len(dohwatch.scan(capture)) == 3
    table = dohwatch.scan(capture, marks=True, all=True, names=True)
    assert [(each.client_ip[-1], each.allowed) for each in table] == [("1", True), ("2", False), ("3", True)]
    assert table[2].evidence[-1] == "Marked false: antivirus"
    assert (table.coverage.found("dns"), table.coverage.names, table.coverage.model) == (1, True, "compact")
    done = run("scan", capture, "--marks", "--fail-on", "tunnel")
    assert (done.returncode, "silenced by marks: 1 tunnel, 1 dns" in done.stdout) == (0, True)
    assert "10.0.0.2" in done.stdout and "out.example" not in done.stdout
    assert dohwatch.scan(capture, names=False).coverage.names is False
