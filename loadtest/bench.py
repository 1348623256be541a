"""Starts the agent and its peers on one core, and drives them with wrk from another."""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import msgspec

from dohwatch_flows.flow import Flow
from harness.processes import ROOT, Process, children, dohwatch, free_port, two_cores, usage

CONNECTIONS = 64
PEERS = {"mosec": "mosec==0.9.8", "mlserver": "mlserver==1.7.1"}
_BODIES = 64
_SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""


@dataclass(frozen=True)
class Case:
    url: str
    flows: int = 1
    connections: int = CONNECTIONS
    path: str = "/classify"
    envelope: Callable[[bytes], bytes] = bytes


class Rate(NamedTuple):
    """Flows answered with 200. Other work on the machine hardly moves the second figure."""

    per_second: float
    per_cpu_second: float  # of the server and its child processes


class Bench:
    def __init__(self, stack: ExitStack, flows: list[Flow]) -> None:
        self.agent_core, self.other_core = two_cores()
        self._stack, self._flows = stack, flows
        self._servers: dict[str, Process] = {}
        self._folder = Path(stack.enter_context(TemporaryDirectory()))
        (self._folder / "post.lua").write_text(_SCRIPT)

    def agent(self, model: str, *options: str, pinned: bool = True) -> str:
        core = self.agent_core if pinned else None
        agent = dohwatch("agent", "--port", 0, "--model", model, *options, core=core)
        self._servers[self._stack.enter_context(agent).address] = agent
        return agent.address

    def empty_route(self) -> Case:
        port = free_port()
        options = (
            "--port",
            port,
            "--no-access-log",
            "--no-proxy-headers",
            "--no-server-header",
            "--no-date-header",
        )
        command = (sys.executable, "-m", "uvicorn", "loadtest.peers.empty_route:app", *options)
        return self._started(Process(*command, core=self.agent_core), Case(f"http://127.0.0.1:{port}"))

    def peer(self, peers: Path, name: str, model: str) -> Case:
        python, graph, port = peers / name / "bin/python", self._folder / f"{model}.onnx", free_port()
        if not python.exists():
            subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, peers / name], check=True)
        needs = (PEERS[name], "msgspec", "numba", "onnxruntime")  # pip cannot resolve MLServer's
        subprocess.run(["uv", "pip", "install", "--quiet", "--python", python, *needs], check=True)
        if not graph.exists():
            export = [sys.executable, "-W", "ignore", "-m", "loadtest.peers.plain_export", model, str(graph)]
            subprocess.run(export, check=True, cwd=ROOT)
        env = {
            "PYTHONPATH": ":".join(str(ROOT / folder) for folder in (".", "common", "flows", "models")),
            "PEER_GRAPH": str(graph),
            "PEER_MODEL": model,
            "PEER_PORT": str(port),
            "MOSEC_ADDRESS": "127.0.0.1",
            "MOSEC_PORT": str(port),
            "MOSEC_LOG_LEVEL": "error",
            "MLSERVER_METRICS_DIR": str(self._folder),
        }
        server = Process(python, "-m", f"loadtest.peers.on_{name}", core=self.agent_core, env=env)
        if name == "mosec":
            return self._started(server, Case(f"http://127.0.0.1:{port}", path="/inference"))
        return self._started(
            server, Case(f"http://127.0.0.1:{port}", path="/v2/models/tcn/infer", envelope=_as_v2)
        )

    def rate(self, case: Case, seconds: int) -> Rate:
        bodies = self._folder / "bodies"
        bodies.write_bytes(b"\n".join(self._bodies(case)))
        wrk = ["taskset", "-c", str(self.other_core), "wrk", "-t1", f"-c{case.connections}", f"-d{seconds}s"]
        wrk += [
            "--timeout",
            "30s",
            "-s",
            str(self._folder / "post.lua"),
            case.url + case.path,
            "--",
            str(bodies),
        ]
        started_cpu_s = self._cpu_s(case)
        output = subprocess.run(
            wrk, check=True, capture_output=True, text=True, start_new_session=True
        ).stdout
        cpu_s = self._cpu_s(case) - started_cpu_s
        self._answers(case)  # wait out the requests that wrk left behind
        total = re.search(r"(\d+) requests in ([\d.]+)s", output)
        refused = re.search(r"Non-2xx or 3xx responses: (\d+)", output)
        assert total is not None, output
        flows = (int(total[1]) - int(refused[1] if refused else 0)) * case.flows
        return Rate(flows / float(total[2]), flows / cpu_s)

    def _cpu_s(self, case: Case) -> float:
        server = self._servers[case.url]
        return sum(usage(pid)[0] for pid in (server.popen.pid, *children(server)))

    def _bodies(self, case: Case) -> list[bytes]:
        flows = cycle(self._flows)
        requests = ({"flows": list(islice(flows, case.flows))} for _ in range(_BODIES))
        return [case.envelope(msgspec.json.encode(request)) for request in requests]

    def _answers(self, case: Case) -> bool:
        headers = {"Content-Type": "application/json"}
        try:
            reply = httpx.post(
                case.url + case.path,
                content=self._bodies(case)[0],
                headers=headers,
                trust_env=False,
                timeout=60,
            )
        except httpx.ConnectError:
            return False
        return reply.is_success

    def _started(self, server: Process, case: Case) -> Case:
        self._servers[case.url] = server
        self._stack.enter_context(server).until(lambda: self._answers(case))
        return case


def _as_v2(body: bytes) -> bytes:
    tensor = {"name": "request", "shape": [1], "datatype": "BYTES", "data": [body.decode()]}
    return json.dumps({"inputs": [tensor]}).encode()
