"""Tunnels as they are reported: the domain, the amounts and the evidence, and one client for each."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from publicsuffixlist import PublicSuffixList

from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.plain_dns.message import Type
from dohwatch_flows.plain_dns.traffic import DnsTraffic, name_text

NO_DOMAIN = ""
ROOT = "."
MAX_RELAY_DELAY_S = 2.0
TYPE_NAMES = {kind.value: kind.name for kind in Type} | {10: "NULL", 25: "KEY"}


class DnsTunnel(DnsTraffic, frozen=True):
    """One client's tunnel or exfiltration through one domain."""

    domain: str  # "." if the names share none, and "" for data on port 53 that is not DNS at all
    data_up: int  # estimated bytes before encoding
    data_down: int
    samples: list[str]  # hostile text, as printable ASCII
    evidence: list[str]
    sketch: dict[int, float]  # the hashes of a few names, and when each was asked (negated: answered)

    @property
    def key(self) -> tuple[bytes, int, int, str | bytes]:
        """The same in every report of this tunnel."""
        return self.client_ip, self.vlan, self.tunnel, self.domain or self.server_ip


def describe(fields: tuple[Any, ...], row: np.void, domain: str) -> DnsTunnel:
    """From a row of `state.Domain`, and its `traffic_fields`."""
    sketch = zip(row["sketch"].tolist(), row["sketch_us"].tolist(), strict=True)
    return DnsTunnel(  # type: ignore[misc]
        *fields,
        domain=domain,
        data_up=round(row["name_bytes"] + row["extra_bytes"]),
        data_down=round(row["answer_bytes"]),
        samples=_samples(row),
        evidence=_evidence(DnsTraffic(*fields), row, domain),
        sketch={name: ts_us / SECOND_US for name, ts_us in sketch if name},
    )


def _samples(row: np.void) -> list[str]:
    return list(dict.fromkeys(name_text(text) for text in row["samples"][: row["sample_count"]]))


@cache
def _suffix_list() -> PublicSuffixList:
    return PublicSuffixList()


def domain_of(row: np.void) -> str:
    """The domain that was counted, or one below it that holds every sample, such as `a.duckdns.org`."""
    if row["not_dns"]:
        return NO_DOMAIN
    counted, samples = name_text(row["name"]).lower(), _samples(row)
    registered = {_suffix_list().privatesuffix(sample) or counted for sample in samples}
    if len(samples) > 1 and len(registered) == 1:
        return max(counted, *registered, key=len) or ROOT
    return counted or ROOT


def _evidence(traffic: DnsTraffic, row: np.void, domain: str) -> list[str]:
    span = _duration(traffic.last_ts - traffic.ts)
    up, down = _amount(row["extra_bytes"]), _amount(row["answer_bytes"])
    if domain == NO_DOMAIN:
        return [
            f"{traffic.packets:,} packets on port 53 in {span} were not DNS: {up} sent and {down} received."
        ]
    types = ", ".join(TYPE_NAMES.get(kind, f"type {kind}") for kind in row["types"].tolist() if kind)
    under = "with no common domain" if domain == ROOT else f"under {domain}"
    names = int(row["names"])
    lines = [
        f"{traffic.queries:,} queries ({types}) in {span} asked for {names:,} different "
        f"name{'s' * (names != 1)} {under}, of up to {row['longest_name']} characters: "
        f"roughly {_amount(row['name_bytes'])} sent."
    ]
    if row["extra_bytes"]:
        lines.append(f"The queries carried another {up} outside their names.")
    if row["data_answers"] > 1:
        lines.append(f"{row['data_answers']:,} answers held encoded data: roughly {down} received.")
    elif row["answer_bytes"]:
        lines.append(f"The answers held roughly {down}.")
    if row["polls"] > 1:
        lines.append(f"{row['polls']:,} encoded names were answered with records that are not addresses.")
    if not row["traffic"]["answers"]:
        lines.append("No answer was seen.")
    if row["spread"]:
        lines.append("The client sent similar data to other domains in the same period.")
    return lines


def _amount(size: float) -> str:
    if size < 1000:
        return f"{size:.0f} bytes"
    return f"{size / 1e3:.1f} kB" if size < 1e6 else f"{size / 1e6:,.1f} MB"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"


def earliest_clients(tunnels: Iterable[DnsTunnel]) -> list[DnsTunnel]:
    """Without the forwarders and resolvers that only passed on the queries of another client in the list."""
    tunnels = list(tunnels)
    asked_of: defaultdict[tuple[bytes, str], list[DnsTunnel]] = defaultdict(list)
    for each in tunnels:
        if each.client_ip != each.server_ip:
            asked_of[each.server_ip, each.domain].append(each)

    def was_asked(tunnel: DnsTunnel) -> bool:
        clients = asked_of.get((tunnel.client_ip, tunnel.domain), ())
        # Two hosts that ask each other would otherwise both be dropped.
        return any(
            each.ts <= tunnel.ts if each.client_ip == tunnel.server_ip else each.ts <= tunnel.last_ts
            for each in clients
        )

    # These go first, or two taps whose clocks differ could drop both a forwarder and its client.
    tunnels = [each for each in tunnels if not was_asked(each)]
    asked_at: defaultdict[int, list[float]] = defaultdict(list)
    for each in tunnels:
        for name, ts in each.sketch.items():
            asked_at[name].append(ts)

    def repeats_names(tunnel: DnsTunnel) -> bool:
        """A forwarder may ask from another address than the one that it listens on."""
        repeated = sum(
            any(0 < ts - earlier <= MAX_RELAY_DELAY_S for earlier in asked_at[name])
            for name, ts in tunnel.sketch.items()
        )
        return 2 * repeated > len(tunnel.sketch)

    return [each for each in tunnels if not repeats_names(each)]
