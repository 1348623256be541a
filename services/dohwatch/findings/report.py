"""A whole scan's outcome, in a form that travels as JSON."""

from collections import Counter

from msgspec import Struct

from dohwatch.findings.result import Connection


class Traffic(Struct, frozen=True):
    """Packets of one kind."""

    kind: str
    packets: int
    bytes: int
    examined: bool
    undecodable: bool


class ScanCoverage(Struct):
    """What was looked at, so that finding nothing can be told from seeing nothing."""

    traffic: list[Traffic]
    verdicts: dict[str, int]  # connections by verdict, listed or not
    allowed: int  # DNS connections that the allow-list silenced
    notices: list[str]

    def lines(self) -> list[str]:
        """For people to read."""
        verdicts = Counter(self.verdicts)
        judged = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in ("tunnel", "dns", "other"))
        allowed = f"; {self.allowed:,} of the dns are allowed" if self.allowed else ""
        packets = sum(traffic.packets for traffic in self.traffic)

        def share(title: str, kinds: list[Traffic]) -> list[str]:
            parts = ", ".join(f"{traffic.kind} {traffic.packets:,}" for traffic in kinds)
            count = sum(traffic.packets for traffic in kinds)
            return [f"  {title}: {count:,} ({count / packets:.1%}): {parts}"] if count else []

        return [
            f"Coverage: {verdicts.total():,} TLS and QUIC connections, {packets:,} packets",
            f"  judged: {verdicts.total() - verdicts['undecided']:,} ({judged}{allowed})",
            f"  undecided: {verdicts['undecided']:,} (too short, or not captured whole)",
            *share("packets examined", [each for each in self.traffic if each.examined]),
            *share(
                "not examined", [each for each in self.traffic if not (each.examined or each.undecodable)]
            ),
            *share("could not be decoded", [each for each in self.traffic if each.undecodable]),
        ]


class Report(Struct):
    results: list[Connection]
    coverage: ScanCoverage
