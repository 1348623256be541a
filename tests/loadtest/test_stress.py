import re
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle
from threading import Thread

from dohwatch_scheduler.decision import Policy
from harness.processes import ROOT, SCRIPTS
from loadtest.replay import Turn
from loadtest.stress import Comparison, draw, print_table
from loadtest.sweep_report import Point


def test_locust_tells_refusals_from_failures_and_shows_the_offload_share(tmp_path):
    edge, local = (200, b'{"placement":"edge"}'), (200, b'{"placement":"local"}')
    answers = cycle([edge, edge, edge, local, *[(429, b"{}")] * 5, (500, b"{}")])

    class Agent(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status, body = next(answers)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

    (tmp_path / "flows.jsonl").write_text('{"sizes": [1]}\n')
    with HTTPServer(("127.0.0.1", 0), Agent) as agent:
        Thread(target=agent.serve_forever, daemon=True).start()
        command = [SCRIPTS / "locust", "-f", ROOT / "loadtest/locustfile.py", "--headless", "--only-summary"]
        load = [
            "-t",
            "1",
            "--stop-timeout",
            "60",
            "-u",
            "10",
            "-r",
            "10",
            "--rate",
            "100",
            "--seconds",
            "0.1",
        ]
        command += [*load, "--deadline-ms", "60000", "-H", f"http://127.0.0.1:{agent.server_port}"]
        log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
        agent.shutdown()
    rows = re.findall(r"^POST +(\D+|refused \(429\)) +(\d+) +(\d+)\(", log, re.MULTILINE)
    assert {name.strip(): (int(sent), int(failed)) for name, sent, failed in rows} == {
        "answered by the agent": (1, 0),
        "answered through an edge": (3, 0),
        "refused (429)": (5, 0),
        "failed": (1, 1),
    }
    assert "40.0% met their deadline and 50.0% were refused. Offload share: 75.0%." in log


def test_the_table_accounts_for_every_request_and_a_target_can_be_missed(tmp_path, capsys):
    turns = {
        Policy.DPSA: Turn(10, [10, 10, 10, 200], [1] * 5, 3, 20),
        Policy.LOCAL: Turn(10, [], [1] * 10, 0),
    }
    steady = {p: Point(0, 400, p, [turns.get(p, Turn(10, [5] * 10, [], 10))], {}) for p in Policy}
    most = dict.fromkeys(Policy, 1000) | {Policy.DPSA: 900, Policy.LOCAL: 300}
    found = Comparison("", most, steady, rate=50, flows_per_request=10, deadline_ms=100)
    print_table(found)
    printed = capsys.readouterr().out
    assert re.search(r"dpsa +900 +200 +10.0 +194.3 +30.0% +50.0% +10.0% +75%", printed)
    assert re.findall(r"([\d.]+)x as much.* (\w+)\.", printed) == [("3.00", "met"), ("0.90", "MISSED")]
    draw(found, tmp_path / "stress.png")
    assert (tmp_path / "stress.png").read_bytes().startswith(b"\x89PNG")
