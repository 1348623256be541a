"""An alert's fields, and the lines that files get: JSON, or a Suricata EVE record."""

from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET, Struct, convert, to_builtins
from msgspec.json import encode
from msgspec.structs import replace

from dohwatch.detect.finding import SEVERITIES, Finding, Owner, Severity
from dohwatch.detect.result import Connection, table_fields
from dohwatch.monitor.alerts.tracker import Event, PendingAlert

FORMAT = 1

Alert = dict[str, Any]

_HEADLINES: dict[Severity, str] = {
    "high": "Tunnel in encrypted DNS",
    "medium": "Encrypted DNS to a resolver on no list",
    "low": "Encrypted DNS to a known resolver",
}
_PLAIN_HEADLINES: dict[Severity, str] = {
    "high": "Tunnel in plain DNS",
    "medium": "Plain DNS to an outside resolver on no list",
    "low": "Plain DNS to a known outside resolver",
}
_RETRACTED = "Retracted: an earlier finding did not hold"
# Within the range that is left to local rules. Severity 1 takes the next number, and so on.
_SIGNATURES, _PLAIN_SIGNATURES, _RETRACTED_SIGNATURE = 1_853_000, 1_853_010, 1_853_099
# Two of the classes in Suricata's classification.config.
_BAD, _POLICY = "Potentially Bad Traffic", "Potential Corporate Privacy Violation"
_EVE_TIME = "%Y-%m-%dT%H:%M:%S.%f%z"
_LATEST_TS = datetime(9999, 12, 31, tzinfo=UTC).timestamp()


class _FindingFields(Struct, kw_only=True):
    format: int
    id: str
    event: Event
    severity: Severity
    time: str
    sensor: str
    first_ts: float
    last_ts: float
    connections: int
    vlan: int | None
    owners: list[Owner]


FIELDS = frozenset([*_FindingFields.__struct_fields__, *table_fields(Connection)])


def alert_of(finding: Finding, alert: PendingAlert, now: float, sensor: str) -> Alert:
    """The finding's fields, then those that `scan` gives for the connection behind the alert."""
    row = alert.row
    period = finding.period if finding.periods else None
    fields = _FindingFields(
        format=FORMAT,
        id=finding.id,
        event=alert.event,
        severity=alert.severity,
        time=_moment(now).isoformat(timespec="microseconds"),
        sensor=sensor,
        first_ts=period.first_ts if period else row.ts,
        last_ts=period.last_ts if period else row.last_ts,
        connections=finding.connections,
        vlan=row.vlan,
        owners=period.owners if period else [],
    )
    own: Alert = to_builtins(fields)
    of_row: Alert = to_builtins(replace(row, sample=UNSET))
    return own | of_row | own


def signature(alert: Alert) -> tuple[int, str]:
    """The alert's kind, as a number and in words."""
    severity = SEVERITIES.index(alert["severity"]) + 1
    if alert["event"] == "retracted":
        return _RETRACTED_SIGNATURE, _RETRACTED
    if alert["protocol"] == "do53":
        return _PLAIN_SIGNATURES + severity, _PLAIN_HEADLINES[alert["severity"]]
    return _SIGNATURES + severity, _HEADLINES[alert["severity"]]


def owner_texts(alert: Alert) -> list[str]:
    return list(map(str, convert(alert.get("owners", []), list[Owner])))


def json_line(alert: Alert) -> bytes:
    return encode(alert) + b"\n"


def eve_line(alert: Alert) -> bytes:
    """Only fields that Suricata itself writes; ours go under `metadata`, as a rule's would."""
    severity = SEVERITIES.index(alert["severity"]) + 1
    number, headline = signature(alert)
    application = {"do53": "dns", "dnscrypt": "failed"}.get(alert["protocol"])  # Suricata's word for unknown
    application = application or ("quic" if alert["transport"] == "quic" else "tls")
    ours = (
        "id",
        "event",
        "verdict",
        "protocol",
        "reason",
        "p_dns",
        "p_tunnel",
        "connections",
        "target",
        "domain",
        "model",
    )
    metadata = {name: [str(alert[name])] for name in ours if alert[name] is not None}
    metadata["owners"] = owner_texts(alert)
    record = {
        "timestamp": datetime.fromisoformat(alert["time"]).strftime(_EVE_TIME),
        "event_type": "alert",
        "host": alert["sensor"],
        "vlan": alert["vlan"] and [alert["vlan"]],
        "src_ip": alert["client_ip"],
        "src_port": alert["client_port"],
        "dest_ip": alert["server_ip"],
        "dest_port": alert["server_port"],
        "proto": "TCP" if alert["transport"] == "tcp" else "UDP",
        "community_id": alert["community_id"],
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": number,
            "rev": 1,
            "signature": f"DOHWATCH {headline}",
            "category": _BAD if alert["verdict"] == "tunnel" else _POLICY,
            "severity": severity,
            "metadata": {f"dohwatch_{name}": values for name, values in metadata.items() if values},
        },
        "app_proto": application,
        application: {"sni": alert["sni"]} if alert["sni"] and application in ("tls", "quic") else None,
        "flow": {"start": _moment(alert["ts"]).strftime(_EVE_TIME)},
    }
    return json_line({name: value for name, value in record.items() if value is not None})


def _moment(ts: float) -> datetime:
    """A capture's clock may say anything."""
    return datetime.fromtimestamp(min(max(ts, 0), _LATEST_TS), UTC)
