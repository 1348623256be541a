"""Has the lab run a browser, a web client and a tunnel, with an agent and tcpdump on the client's interface.

usage: python -m tests.services.monitor.office FOLDER
"""

import signal
import sys
from pathlib import Path

from harness.processes import Process, dohwatch
from lab import demo, network, run
from lab.recorder import record
from lab.scenario import Scenario

NAME, RECORDING, ALERTS = "office", "tcpdump.pcap", "alerts.jsonl"
VISITS = [
    ("chromium", "browser", "cdn.quiet-harbor.example", 14),
    ("chromium", "page-load", "www.news.example", 3),
    ("dnss", "iodine-interactive", "doh.resolver.example", 66),
]


def record_watched(folder):
    make_hosts, write_capture, watchers = network.make_hosts, run.write_capture, []

    def make_watched_hosts(scenario):
        hosts = make_hosts(scenario)
        agent = dohwatch(
            "agent", "--port", 0, "--interface", "eth0", "--state", folder, "--alerts", folder / ALERTS
        )
        tcpdump = Process("tcpdump", "-i", "eth0", "-Z", "root", "--immediate-mode", "-w", folder / RECORDING)
        tcpdump.until(lambda: "listening on" in tcpdump.log and agent.address)
        watchers.extend([agent, tcpdump])
        return hosts

    def stop_and_write(path, packets):
        for watcher in watchers:
            watcher.popen.send_signal(signal.SIGTERM)
        for watcher in watchers:
            watcher.popen.wait()
            print(watcher.log, flush=True)
        write_capture(path, packets)

    network.make_hosts, run.write_capture = make_watched_hosts, stop_and_write
    scenario = Scenario(NAME, demo._LINK, [demo._visit(*visit) for visit in VISITS])
    list(record([scenario], folder, 1, most_lateness_ms=5000))


if __name__ == "__main__":
    record_watched(Path(sys.argv[1]).resolve())
