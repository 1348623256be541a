"""One scenario, from empty namespaces to a capture and an outcome."""

import asyncio
import logging
import os
import shutil
import signal
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random

import msgspec

from lab import network
from lab.certificates import Authority
from lab.link import carry, write_capture
from lab.scenario import Moved, Outcome, Scenario, Visit
from lab.servers import backend, web_sites
from lab.servers.catalog import SERVERS
from lab.servers.origin import Origin
from lab.site import Site
from lab.stage import LOOPBACK, Stage
from lab.workloads.catalog import WORKLOADS

CAPTURE, OUTCOME, LOG = "capture.pcap", "outcome.json", "log.txt"
_GRACE_SECONDS = 60  # beyond a visit's own time, for programs to start and requests to end
_CPU_FIELDS = slice(11, 15)  # utime, stime, cutime and cstime, counted from the field after the name


def fork(work: Callable[[], object]) -> int:
    """Run `work` in a child that dies with this process. Forking spares each run a second of imports."""
    if child := os.fork():
        return child
    try:
        network.die_with_parent()
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def record_scenario(scenario: Scenario, folder: Path, most_lateness_ms: float) -> None:
    """Fill `folder`; the outcome is written last. The calling process can never fork again."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    log = os.open(folder / LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        network.isolate_children()
        os.waitpid(fork(lambda: _record_isolated(scenario, folder, Path(scratch), most_lateness_ms)), 0)


def _record_isolated(scenario: Scenario, folder: Path, scratch: Path, most_lateness_ms: float) -> None:
    network.forbid_priority()
    authority = Authority(scratch)
    listed = (visit for visit in scenario.visits if not scenario.whole_host or visit.label != "other")
    hosts = "".join(f"{visit.address} {visit.name}\n" for visit in listed)
    (scratch / "hosts").write_text(f"{LOOPBACK} localhost\n{hosts}")
    (scratch / "resolv.conf").write_text(f"nameserver {LOOPBACK}\n")
    network.isolate_files({"/etc/hosts": scratch / "hosts", "/etc/resolv.conf": scratch / "resolv.conf"})
    _set_environment(scratch, authority.path)
    client, server = network.make_hosts(scenario)
    stage = Stage(scenario, scratch, authority, client, server)
    report, reporter = os.pipe()
    fork(lambda: asyncio.run(_perform(stage, reporter)))
    os.close(reporter)
    packets, lateness = carry(scenario.link, client.tun, server.tun, report, Random(scenario.name))
    failures: list[str | None] = ["the run crashed"] * len(scenario.visits)
    moved: list[Moved] = []
    if reported := os.read(report, 1 << 16):
        failures, moved = msgspec.json.decode(reported, type=tuple[list[str | None], list[Moved]])
    if lateness * 1000 > most_lateness_ms:
        failures = ["the machine was too busy to keep the link's time"] * len(scenario.visits)
    write_capture(folder / CAPTURE, packets)
    unfinished = scratch / OUTCOME
    unfinished.write_bytes(msgspec.json.encode(Outcome(scenario, failures, _cpu_seconds(), moved)))
    unfinished.rename(folder / OUTCOME)


def _set_environment(home: Path, authority: Path) -> None:
    """Nothing of the caller's is passed on, least of all a proxy."""
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(
        PATH=f"{path}:/usr/sbin", HOME=str(home), SSL_CERT_DIR=str(home / "none"), GOMAXPROCS="1"
    )
    os.environ.update(
        dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"), str(authority))
    )


def _cpu_seconds() -> float:
    """Of every process in the run's PID namespace, with the children that each has waited for."""
    ticks = 0
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            ticks += sum(map(int, status.read_text().rpartition(")")[2].split()[_CPU_FIELDS]))
    return ticks / os.sysconf("SC_CLK_TCK")


async def _perform(stage: Stage, reporter: int) -> None:
    # The alarm ends a run in which a library has blocked the event loop, and with it the time-outs.
    signal.alarm(
        round(max(visit.start + visit.seconds for visit in stage.scenario.visits)) + 3 * _GRACE_SECONDS
    )
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    with stage.server.entered():
        sites = [await _open_site(stage, visit) for visit in stage.scenario.visits]
        if stage.scenario.whole_host:
            await web_sites.serve(sites[0])
    await asyncio.gather(*(_visit(site) for site in sites if not site.errors))
    await asyncio.sleep(2 * stage.scenario.link.rtt_ms / 1000)  # for the last packets
    failures = [site.failure and site.failure[:200] for site in sites]
    os.write(reporter, msgspec.json.encode((failures, [site.moved for site in sites])))
    await asyncio.Future()  # until it is ended: closing everything politely would only cost time


async def _open_site(stage: Stage, visit: Visit) -> Site:
    origin = Origin(visit, {each.name: each.address for each in stage.scenario.visits})
    site = Site(stage, visit, origin, stage.authority.issue(visit), stage.port(), stage.port())
    try:
        await backend.dns_backend(site)
        if visit.wire != "tls":
            await backend.http_backend(site)
        elif visit.label != "other":
            await backend.stream_backend(site, backend.dns_over_stream(site))
        for step in (WORKLOADS[visit.workload].prepare, SERVERS[visit.server].start):
            if step:
                await step(site)
    except Exception as error:
        _fail(site, error)
    return site


async def _visit(site: Site) -> None:
    await asyncio.sleep(site.visit.start)
    try:
        async with asyncio.timeout(site.visit.seconds + _GRACE_SECONDS):
            await WORKLOADS[site.visit.workload].run(site)
    except Exception as error:
        _fail(site, error)


def _fail(site: Site, error: Exception) -> None:
    traceback.print_exception(error)
    site.succeeded = 0
    site.errors.insert(0, f"{type(error).__name__}: {error}")
