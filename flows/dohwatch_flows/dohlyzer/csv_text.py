"""DoHLyzer's CSV file."""

import time

import msgspec

from dohwatch_flows.addresses import address_text
from dohwatch_flows.dohlyzer.columns import IDENTIFIERS, LABEL, STATISTICS
from dohwatch_flows.dohlyzer.meter import Statistics

HEADER = ",".join((*IDENTIFIERS, *STATISTICS, LABEL)) + "\r\n"
WHOLE_NUMBERS = [
    STATISTICS.index(name) for name in ("FlowBytesSent", "FlowBytesReceived", "PacketLengthMode")
]
# DoHLyzer's label says only that one end has one of these addresses.
RESOLVERS = frozenset(
    {
        *("1.1.1.1", "104.16.248.249", "104.16.249.249"),
        *("8.8.4.4", "8.8.8.8"),
        *("9.9.9.9", "9.9.9.10", "9.9.9.11", "149.112.112.10", "149.112.112.112"),
        *("176.103.130.130", "176.103.130.131"),
    }
)


def csv_rows(statistics: Statistics) -> str:
    """The lines that follow `HEADER`. No field needs quoting."""
    values = statistics.values.astype(object)
    values[:, WHOLE_NUMBERS] = statistics.values[:, WHOLE_NUMBERS].astype(int)
    # A JSON encoder prints the same digits as `repr`, ten times as fast.
    numbers = msgspec.json.encode(values.tolist()).decode().replace("null", "nan")[2:-2].split("],[")
    lines = []
    for key, middle in zip(statistics.keys.tolist(), numbers, strict=True):
        source_ip, destination_ip, source_port, destination_port, ts = key
        source, destination = address_text(source_ip), address_text(destination_ip)
        listed = source in RESOLVERS or destination in RESOLVERS
        ends = f"{source},{destination},{source_port},{destination_port}"
        stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(ts))
        lines.append(f"{ends},{stamp},{middle},{listed}\r\n")
    return "".join(lines)
