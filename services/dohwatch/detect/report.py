"""A whole scan's outcome, in a form that travels as JSON."""

from collections import Counter
from fractions import Fraction

from msgspec import Struct

from dohwatch.detect.result import Connection

TOLERATED_SHARE = Fraction(1, 5)
MAX_PLAIN_RESOLVERS = 10
_HOW_TO_PROBE = "to ask their servers, pipe `scan --all --format jsonl` into `dohwatch probe --from -`"


class Unexamined(Struct, frozen=True):
    """The link type, EtherType, protocol or port with the most packets that were not examined or decoded."""

    label: str
    packets: int


class PlainResolver(Struct, frozen=True):
    """An address that was asked in the clear."""

    address: str
    queries: int
    clients: int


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
    allowed: int  # rows of DNS, encrypted or plain, that the allow-list silenced
    notices: list[str]
    flawed: dict[str, int] = {}  # connections by what the capture lacks of them, such as `one_way`
    damaged: int = 0  # inputs that were cut, damaged or gone
    unexamined: Unexamined | None = None
    plain_verdicts: dict[str, int] = {}  # rows of plain DNS and DNSCrypt by verdict
    plain_resolvers: list[PlainResolver] = []  # the busiest
    incomplete: list[str] = []  # why finding nothing would be no all-clear; follows from the other fields
    marked: dict[str, int] = {}  # rows that marks silenced, by verdict
    names: bool = True  # false if what identifies a server as a resolver was ignored
    model: str = ""
    suspected: int = 0  # undecided connections that fit DNS, and whose servers are worth a probe

    def __post_init__(self) -> None:
        packets, connections = sum(each.packets for each in self.traffic), sum(self.verdicts.values())
        undecoded = sum(each.packets for each in self.traffic if each.undecodable)
        shares = (
            (undecoded, packets, "of the packets could not be decoded"),
            (
                self.flawed.get("one_way", 0),
                connections,
                "of the connections were seen in one direction only",
            ),
            (self.flawed.get("snapped", 0), connections, "of the connections were cut by the snap length"),
        )
        files = "an input was" if self.damaged == 1 else f"{self.damaged:,} inputs were"
        self.incomplete = [f"{files} cut short or damaged"] * bool(self.damaged) + [
            f"{part / whole:.0%} {words}" for part, whole, words in shares if part > TOLERATED_SHARE * whole
        ]

    def found(self, verdict: str) -> int:
        """Rows of this verdict that the user has neither sanctioned nor marked."""
        count = self.verdicts.get(verdict, 0) + self.plain_verdicts.get(verdict, 0)
        return count - self.allowed * (verdict == "dns") - self.marked.get(verdict, 0)

    @property
    def warning(self) -> str | None:
        """The line that must stand above the findings of an incomplete scan."""
        return f"Incomplete scan: {'; '.join(self.incomplete)}." if self.incomplete else None

    def lines(self) -> list[str]:
        """For people to read."""
        verdicts = Counter(self.verdicts)
        judged = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in ("tunnel", "dns", "other"))
        packets = sum(traffic.packets for traffic in self.traffic)

        def share(title: str, kinds: list[Traffic]) -> list[str]:
            parts = ", ".join(f"{traffic.kind} {traffic.packets:,}" for traffic in kinds)
            count = sum(traffic.packets for traffic in kinds)
            return [f"  {title}: {count:,} ({count / packets:.1%}): {parts}"] if count else []

        marked = ", ".join(
            f"{count:,} {verdict}" for verdict, count in sorted(self.marked.items(), reverse=True)
        )
        mid_stream, most = self.flawed.get("mid_stream"), self.unexamined
        resolvers = ", ".join(
            f"{each.address} (queries {each.queries:,}, clients {each.clients:,})"
            for each in self.plain_resolvers
        )
        return [
            *([f"Plain DNS went to: {resolvers}"] if resolvers else []),
            f"Coverage: {verdicts.total():,} TLS and QUIC connections, {packets:,} packets",
            f"  judged: {verdicts.total() - verdicts['undecided']:,} ({judged})",
            *([f"  silenced by the allow-list: {self.allowed:,} dns"] if self.allowed else []),
            *([f"  silenced by marks: {marked}"] if marked else []),
            f"  undecided: {verdicts['undecided']:,} (too short, not captured whole, or ambiguous)",
            *([f"    {self.suspected:,} of them fit DNS; {_HOW_TO_PROBE}"] if self.suspected else []),
            *([f"  met mid-stream, so without a name: {mid_stream:,}"] if mid_stream else []),
            *share("packets examined", [each for each in self.traffic if each.examined]),
            *share(
                "not examined", [each for each in self.traffic if not (each.examined or each.undecodable)]
            ),
            *share("could not be decoded", [each for each in self.traffic if each.undecodable]),
            *([f"  largest part not examined: {most.label} ({most.packets:,} packets)"] if most else []),
            *([] if self.names else ["  names, ALPN and ports were ignored"]),
        ]


class Report(Struct):
    results: list[Connection]
    coverage: ScanCoverage
