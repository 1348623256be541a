"""The manual's page of commands, the monitoring files and the logs, against what they describe."""

import json
import logging
import re
import runpy
import shutil
import subprocess
import sys

import pytest
import yaml
from typer.main import get_command

from dohwatch.cli.main import application
from dohwatch.runtime.logs import LogFormat, log_formatter
from dohwatch.runtime.security.issuing import issue
from harness.processes import ROOT

MONITORING = ROOT / "monitoring"
SERVICES = ("agent", "up", "edge", "cloud", "trainer")


def options(service):
    return [
        each
        for each in get_command(application()).commands[service].params
        if each.param_type_name == "option"
    ]


def promtool(*arguments):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool, from Debian's prometheus")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_page_of_commands_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs/generate.py"))
    assert generated["PAGE"].read_text() == generated["page"](), "run python docs/generate.py"


@pytest.mark.parametrize("service", SERVICES)
def test_each_option_of_a_service_is_also_a_variable(service):
    for each in options(service):
        assert each.envvar == "DOHWATCH_" + each.opts[0][2:].upper().replace("-", "_")


def test_each_alert_rule_is_tested_and_passes():
    rules = re.findall(r"alert: (\w+)", (MONITORING / "rules.yml").read_text())
    assert rules == re.findall(
        r'alertname="(\w+)",instance="ill"', (MONITORING / "rules_test.yml").read_text()
    )
    promtool("test", "rules", MONITORING / "rules_test.yml")


def test_the_scrape_configuration_names_files_that_credentials_hold(tmp_path):
    issue(tmp_path / "credentials")
    shutil.copy(MONITORING / "rules.yml", tmp_path)
    config = (
        (MONITORING / "prometheus.yml").read_text().replace("/credentials", str(tmp_path / "credentials"))
    )
    (tmp_path / "prometheus.yml").write_text(config)
    promtool("check", "config", "--lint-fatal", tmp_path / "prometheus.yml")


def test_the_dashboards_queries_parse(tmp_path):
    panels = json.loads((MONITORING / "grafana/dashboards/dohwatch.json").read_text())["panels"]
    queries = [
        each["expr"].replace("$__rate_interval", "1m") for panel in panels for each in panel["targets"]
    ]
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")


def test_a_peers_words_stay_on_one_line_of_the_log():
    words = "a\ndohwatch: \x1b[2J\udcff"
    record = logging.makeLogRecord({"msg": "edge %s", "args": (words,), "edge": 7})
    text, line = (log_formatter("agent", kind).format(record) for kind in (LogFormat.TEXT, LogFormat.JSON))
    assert text.isprintable()
    assert line.isprintable()
    assert (json.loads(line)["message"], json.loads(line)["edge"]) == (f"edge {words}", 7)


def test_help_loads_no_heavy_library():
    heavy = {"numpy", "grpc", "fastapi", "cryptography", "httpx", "onnxruntime", "redis", "asyncio"}
    code = "import sys, dohwatch.cli.main as cli; cli.application(); print(*sys.modules)"
    assert heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split()) == set()
