"""The options with which `dohwatch agent` and `dohwatch up` watch interfaces and send alerts."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dohwatch.cli.options import AllowFile, NoNames
from dohwatch.cli.output import check_is_no_capture
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch.monitor.watch import WatchSettings

MAX_INTERFACES = 64
_YEAR_S = 365 * 24 * 3600


@dataclass(frozen=True)
class AlertOptions:
    """Alerts, with --interface."""

    alerts: Annotated[
        Path, Option(envvar="DOHWATCH_ALERTS", metavar="FILE", help="Append JSON lines here; - is stdout.")
    ] = Path("-")
    eve: Annotated[
        Path | None, Option(envvar="DOHWATCH_EVE", metavar="FILE", help="Append Suricata EVE records here.")
    ] = None
    webhook_file: Annotated[
        Path | None,
        Option(
            envvar="DOHWATCH_WEBHOOK_FILE",
            metavar="FILE",
            help="Post each alert to the URL in this file, or else to the one in DOHWATCH_WEBHOOK.",
        ),
    ] = None
    webhook_template: Annotated[
        str | None,
        Option(
            envvar="DOHWATCH_WEBHOOK_TEMPLATE",
            metavar="NAME|FILE",
            help="The body to post: slack, teams, discord, google-chat, or a JSON file with ${field}s.",
        ),
    ] = None
    syslog: Annotated[
        str | None,
        Option(
            envvar="DOHWATCH_SYSLOG",
            metavar="ADDRESS",
            help="Send alerts to udp://HOST[:PORT], tcp://HOST[:PORT] or a local socket's path.",
        ),
    ] = None
    quiet_period: Annotated[
        int,
        Option(
            envvar="DOHWATCH_QUIET_PERIOD",
            metavar="SECONDS",
            min=1,
            max=_YEAR_S,
            help="Until a pair alerts again, unless it becomes a tunnel.",
        ),
    ] = 3600
    alerts_per_minute: Annotated[
        int,
        Option(
            envvar="DOHWATCH_ALERTS_PER_MINUTE",
            min=1,
            max=1_000_000,
            help="More wait, the most severe first.",
        ),
    ] = 600


@dataclass(frozen=True, kw_only=True)
class WatchOptions:
    """Watching live traffic."""

    interface: Annotated[
        list[str] | None,
        Option(envvar="DOHWATCH_INTERFACE", metavar="IF", help="Watch it, or `any`. Repeat for more."),
    ] = None
    filter: Annotated[
        str | None,
        Option(envvar="DOHWATCH_FILTER", metavar="EXPRESSION", help="Only these packets, as for tcpdump."),
    ] = None
    capture_workers: Annotated[
        int,
        Option(envvar="DOHWATCH_CAPTURE_WORKERS", min=1, max=64, help="Processes that share the packets."),
    ] = 1
    buffer_mib: Annotated[
        int, Option(envvar="DOHWATCH_BUFFER_MIB", min=4, max=2048, help="For each interface and worker.")
    ] = 64
    no_promiscuous: Annotated[
        bool,
        Option("--no-promiscuous", envvar="DOHWATCH_NO_PROMISCUOUS", help="Do not ask for others' frames."),
    ] = False
    silent_after: Annotated[
        int,
        Option(
            envvar="DOHWATCH_SILENT_AFTER",
            metavar="SECONDS",
            min=1,
            max=_YEAR_S,
            help="Report a link that has had no packet for this long.",
        ),
    ] = 60
    no_names: NoNames = False
    allow: AllowFile = None
    probe: Annotated[
        bool,
        Option(
            "--probe",
            envvar="DOHWATCH_PROBE",
            help="Ask each suspected server a real DNS query, at most once a day and one query a second.",
        ),
    ] = False
    probe_tunnels: Annotated[
        bool,
        Option(
            "--probe-tunnels",
            envvar="DOHWATCH_PROBE_TUNNELS",
            help="With --probe, also ask the servers of tunnels, whose operators may notice.",
        ),
    ] = False
    alerting: AlertOptions

    def settings(self) -> "WatchSettings | None":
        alerting = self.alerting
        if self.probe_tunnels and not self.probe:
            raise InputError("--probe-tunnels needs --probe")
        if self.probe and self.no_names:
            raise InputError("--no-names would ignore what --probe proves; leave out one of them")
        if not self.interface:
            # As variables, these two may be meant for `scan`.
            shared = {"DOHWATCH_ALLOW": self.allow, "DOHWATCH_NO_NAMES": self.no_names}
            typed = any(value and name not in os.environ for name, value in shared.items())
            if typed or self.filter or self.probe or alerting != AlertOptions():
                raise InputError(
                    "--filter, --allow, --no-names, --probe and alerts are for live traffic; add --interface"
                )
            return None
        if sys.platform != "linux":
            raise InputError("--interface needs Linux; elsewhere, pipe tcpdump into `dohwatch scan -`")
        if len(interfaces := tuple(dict.fromkeys(self.interface))) > MAX_INTERFACES:
            raise InputError(f"at most {MAX_INTERFACES} interfaces can be watched; `any` covers them all")
        check_is_no_capture("--alerts", alerting.alerts)
        check_is_no_capture("--eve", alerting.eve)
        from dohwatch.monitor.alerts.delivery import Receivers
        from dohwatch.monitor.alerts.webhook import webhook_url
        from dohwatch.monitor.probing import ProbeSettings
        from dohwatch.monitor.watch import WatchSettings
        from dohwatch_flows.live.sockets import CaptureSettings

        return WatchSettings(
            capture=CaptureSettings(
                interfaces, self.capture_workers, self.buffer_mib << 20, not self.no_promiscuous, self.filter
            ),
            silent_after_s=self.silent_after,
            names=not self.no_names,
            receivers=Receivers(
                alerts=alerting.alerts,
                eve=alerting.eve,
                webhook=webhook_url(alerting.webhook_file),
                webhook_template=alerting.webhook_template,
                syslog=alerting.syslog,
            ),
            quiet_s=alerting.quiet_period,
            per_minute=alerting.alerts_per_minute,
            probe=ProbeSettings(self.probe_tunnels) if self.probe else None,
        )
