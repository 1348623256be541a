"""dohwatch talks only to what it was told to."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from dohwatch.client import Client
from harness.processes import ROOT, SCRIPTS, Process, free_port
from tests.services.agent.helpers import redis_server, some_flows

WATCH_IMPORT = """
import importlib, os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watch())
importlib.import_module(sys.argv[1])
"""


def modules_that_import_onnxruntime():
    for folder in ("common", "flows", "models", "scheduler", "proto", "services"):
        for path in (ROOT / folder).rglob("*.py"):
            if re.search(r"^\s*(import|from) onnxruntime", path.read_text(), re.MULTILINE):
                yield ".".join(path.relative_to(ROOT / folder).with_suffix("").parts)


@pytest.mark.parametrize(
    "module", [*modules_that_import_onnxruntime(), "dohwatch.agent.server", "dohwatch.edge.child"]
)
def test_telemetry_is_off_before_onnxruntime_loads(module):
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    run = subprocess.run(
        [sys.executable, "-c", WATCH_IMPORT, module], env=env, capture_output=True, text=True
    )
    assert run.stdout == "1\n", run.stderr


def destinations(trace):
    """Every IP address and port that the traced processes connected or sent to."""
    pattern = r'sin6?_port=htons\((\d+)\).*?"(?:::ffff:)?([^"]+)"'
    return {f"{host}:{port}" for port, host in re.findall(pattern, trace.read_text())}


def test_services_contact_only_their_edge_and_redis(tmp_path, monkeypatch):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    port = free_port()
    for name in ("http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY", "ORT_DISABLE_TELEMETRY"):
        monkeypatch.delenv(name, raising=False)

    def traced(service, *options):
        calls = "trace=connect,sendto,sendmsg,sendmmsg"
        strace = ("strace", "-f", "--seccomp-bpf", "-s", 0, "-e", calls, "-o", tmp_path / service)
        return Process(
            *strace,
            SCRIPTS / "dohwatch",
            service,
            "--port",
            0,
            "--redis",
            f"redis://127.0.0.1:{port}",
            *options,
        )

    with redis_server(port), traced("edge") as edge, traced("agent", "--policy", "edge") as agent:
        address = edge.address
        with Client(agent.address) as client:
            agent.until(lambda: "edge" in {result.placement for result in client.classify(some_flows(5))})
        for service in (agent, edge):  # libraries also report on their way out
            os.killpg(service.popen.pid, signal.SIGTERM)
            service.popen.wait(60)
    assert destinations(tmp_path / "edge") == {f"127.0.0.1:{port}"}
    assert destinations(tmp_path / "agent") == {f"127.0.0.1:{port}", address}
