"""Every workload, by the name that the matrix uses."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from random import Random

from lab.clients.session import Session
from lab.scenario import Label
from lab.site import Site
from lab.workloads import dialogues, dummy, exfiltration, git, lookups, scripts, tunnels, unseen, web

Step = Callable[[Site], Awaitable[None]]
Requests = Callable[[Session, Random], Awaitable[None]]


@dataclass(frozen=True)
class Workload:
    label: Label
    run: Step  # on the client
    prepare: Step | None = None  # on the server, before its front starts
    tool: str | None = None


async def _in_session(requests: Requests, site: Site) -> None:
    session = Session(site)
    await session.open()
    await requests(session, site.visit.rng("workload"))
    await session.close()


def _workload(
    label: Label, requests: Requests, prepare: Step | None = None, tool: str | None = None
) -> Workload:
    return Workload(label, partial(_in_session, requests), prepare, tool)


def _name(function: Callable[..., object]) -> str:
    return function.__name__.replace("_", "-")


_LOOKUPS = (
    lookups.browsing,
    lookups.browser,
    lookups.device,
    lookups.forwarder,
    lookups.survey,
    lookups.monitor,
    lookups.system,
    lookups.block_lists,
    lookups.reverse_lookups,
    lookups.dnssec,
    lookups.cloud_hosts,
)
_WEB = (
    *(web.polling, web.long_poll, web.autocomplete, web.telemetry, web.beacons, web.small_objects),
    *(web.revalidation, web.page_load, web.api, web.transfer, web.event_stream, web.call, web.proxy),
    *(web.small_calls, web.downloader),
    *(unseen.stock_checks, unseen.tills, unseen.job_queue),
)
_SCRIPTS = (
    *(scripts.imap, scripts.smtp, scripts.sql, scripts.chat, scripts.push, scripts.shell, scripts.ticker),
    *(scripts.media, scripts.device_rpc),
)
_CARRIED = {"idle": scripts.idle, "interactive": scripts.shell, "bulk": scripts.bulk}
_CARRIED |= {"upload": scripts.upload, "download": scripts.download}
_TOOLS = {
    "iodine": (tunnels.iodine, tunnels.serve_iodine),
    "dns2tcp": (tunnels.dns2tcp, tunnels.serve_dns2tcp),
}

WORKLOADS = {
    **{_name(requests): _workload("dns", requests) for requests in _LOOKUPS},
    **{_name(requests): _workload("other", requests) for requests in _WEB},
    **{
        _name(script): Workload(
            "other", partial(dialogues.speak_script, script), partial(dialogues.serve_script, script)
        )
        for script in _SCRIPTS
    },
    "plain-dns": Workload("other", dialogues.speak_plain_dns, dialogues.serve_plain_dns),
    "git": Workload("other", git.poll, git.serve),
    "slow-exfiltration": _workload("tunnel", exfiltration.slow, tool="slow-names"),
    "mixed-exfiltration": _workload("tunnel", exfiltration.mixed, tool="slow-names"),
    "mqtt": Workload("other", dialogues.speak_mqtt, dialogues.serve_mqtt),
    "redis": Workload("other", dialogues.speak_redis, dialogues.serve_redis),
    **{
        f"dummy-{_name(requests)}": _workload("tunnel", requests, tool="dummy")
        for requests in (dummy.idle, dummy.interactive, dummy.bulk)
    },
    **{
        f"{tool}-{use}": _workload("tunnel", partial(run, script), partial(serve, script), tool)
        for tool, (run, serve) in _TOOLS.items()
        for use, script in _CARRIED.items()
    },
}
