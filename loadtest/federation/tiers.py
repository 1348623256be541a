"""Three tiers against two, on rate-limited links between network namespaces. Needs root, `ip` and `tc`.

Each of three sites has four terminals and one link to the cloud. With three tiers it also has an edge.
"""

import multiprocessing
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from dohwatch.cloud import members
from dohwatch.cloud.local import until_done
from dohwatch.cloud.members import Member
from dohwatch.cloud.server import serving_cloud
from dohwatch.datasets.federated import read_data
from dohwatch.federation.coordinator import CloudSettings
from dohwatch.federation.shares import deal
from dohwatch.federation.trainer import TerminalSettings
from dohwatch.runtime import process
from dohwatch.runtime.security.credentials import Credentials, load_credentials
from dohwatch.runtime.security.issuing import issue
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_common.errors import InputError
from dohwatch_models import bundle
from dohwatch_models.federated.ledger import Budget
from dohwatch_models.federated.plan import Plan
from dohwatch_models.federated.records import Records
from dohwatch_models.federated.trainable import Trainable
from harness.processes import wait_for
from lab.network import Host, die_with_parent
from loadtest.federation.stack import FLOWS

SITES, TERMINALS = 3, 12
ROUNDS = 50  # timed, after one that warms up
LAN_MBIT = 100
MODEL = "compact"


class Namespace:
    """It has no link but those made here, and ends with the process that holds it."""

    def __init__(self, stack: ExitStack) -> None:
        self._holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"], preexec_fn=die_with_parent)
        stack.callback(self._holder.kill)
        self.pid, own = self._holder.pid, Path("/proc/self/ns/net").readlink()
        path = Path(f"/proc/{self.pid}/ns/net")
        wait_for(lambda: path.readlink() != own, "a network namespace")
        self.host = Host(os.open(path, os.O_RDONLY), tun=-1)
        self.run("ip link set lo mtu 1500 up")

    def run(self, command: str) -> None:
        with self.host.entered():
            subprocess.run(command.split(), check=True)

    def limit(self, device: str, mbit: float) -> None:
        self.run(f"tc qdisc add dev {device} root tbf rate {mbit}mbit burst 4kb latency 500ms")

    @property
    def link_bytes(self) -> int:
        rows = (
            line.replace(":", " ").split()
            for line in Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        )
        return sum(int(row[1]) + int(row[9]) for row in rows if row[0].startswith("site"))


@contextmanager
def network(wan_mbit: float | None) -> Iterator[tuple[Namespace, list[Namespace]]]:
    with ExitStack() as stack:
        cloud, *sites = (Namespace(stack) for _ in range(1 + SITES))
        for number, site in enumerate(sites):
            cloud.run(f"ip link add site{number} type veth peer name wan netns {site.pid}")
            for end, device, host in ((cloud, f"site{number}", 1), (site, "wan", 2)):
                end.run(f"ip address add 10.0.{number}.{host}/24 dev {device}")
                end.run(f"ip link set {device} up")
                if wan_mbit:
                    end.limit(device, wan_mbit)
            if wan_mbit:
                site.limit("lo", LAN_MBIT)
        yield cloud, sites


def measure(work: Path, with_edges: bool, wan_mbit: float | None) -> tuple[float, int]:
    """The seconds that the rounds take, and the bytes on the cloud's links."""
    state, plan = Path(mkdtemp(dir=work)), Plan(rounds=ROUNDS + 1, patience_s=120)
    flows, model, start = read_data([FLOWS]), bundle.load(MODEL), Trainable.open(MODEL, plan.layers)
    owner = deal(flows, TERMINALS)
    marks: list[tuple[float, int]] = []

    def credentials(role: Role, number: int) -> Credentials | None:
        return load_credentials(work / "credentials" / f"{role}s" / f"member-{number}", role)

    async def lead() -> None:
        settings = CloudSettings(MODEL, state, plan, len(edges or terminals))
        own = load_credentials(work / "credentials", Role.CLOUD)
        async with serving_cloud(settings, "0.0.0.0", 0, own) as (address, coordinator):
            above = [f"10.0.{number}.1:{address.rpartition(':')[2]}" for number in range(SITES)]
            for number, edge in enumerate(edges):
                edge.join(above[number])
                above[number] = str(await edge.reply())
            for number, terminal in enumerate(terminals):
                terminal.join(above[number % SITES])
            await until_done(
                coordinator, terminals, lambda _: marks.append((time.monotonic(), cloud.link_bytes))
            )
            stack.close()

    with network(wan_mbit) as (cloud, sites), ExitStack() as stack:
        edges, terminals = [], []
        for number, site in enumerate(sites if with_edges else []):
            job = members.edge("", TERMINALS // SITES, f"10.0.{number}.2", credentials(Role.EDGE, number))
            with site.host.entered():
                edges.append(stack.enter_context(Member(job)))
        # With two tiers, the cloud takes each terminal for an edge.
        role, peer = (Role.TERMINAL, Role.EDGE) if with_edges else (Role.EDGE, Role.CLOUD)
        for number in range(TERMINALS):
            own = TerminalSettings(
                "", Dialer(peer, credentials(role, number)), MODEL, state / str(number), Budget(3)
            )
            records = Records.of(flows.take(np.flatnonzero(owner == number)), model, start)
            with sites[number % SITES].host.entered():
                terminals.append(stack.enter_context(Member(members.terminal(own, records))))
        with cloud.host.entered():
            process.run(lead, "cloud")
    return marks[-1][0] - marks[0][0], marks[-1][1] - marks[0][1]


def run(work: Path, wan_mbit: float) -> None:
    if os.geteuid() or not all(map(shutil.which, ("ip", "tc", "unshare"))):
        raise InputError("tiers makes network namespaces, which needs root, `ip`, `tc` and `unshare`")
    names = [f"member-{number}" for number in range(TERMINALS)]
    issue(work / "credentials", terminals=names, edges=names)

    def apart(with_edges: bool, mbit: float | None) -> tuple[float, int]:
        """In a new process, since members cannot be forked from one that has used gRPC."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(measure, work, with_edges, mbit).result()

    print(f"| {ROUNDS} rounds, {wan_mbit:g} Mbit/s | total | unlimited | communication | at the cloud |")
    for name, with_edges in (("three tiers", True), ("two tiers", False)):
        (total, sent), (computing, _) = apart(with_edges, wan_mbit), apart(with_edges, None)
        cells = " | ".join(f"{seconds:.1f} s" for seconds in (total, computing, total - computing))
        print(f"| {name} | {cells} | {sent / 1e6:.1f} MB |", flush=True)
