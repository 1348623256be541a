"""A tunnel's measurements in sentences that can go into a ticket."""

from dohwatch_models.exchanges.tunnels import LEAST_RECEIVED, Ground, Measurement

_TIME_UNITS = ((86_400, "days"), (3600, "hours"), (60, "minutes"))


def describe_tunnel(tunnel: Measurement) -> list[str]:
    """One for each ground and for any data received, the most exact first. None unless it is a tunnel."""
    during = _during(tunnel.seconds)
    sentences = {
        Ground.LONG_NAMES: (
            f"{tunnel.long_queries:,} queries{during} had names of about {round(tunnel.name_chars, -1)} "
            f"characters: roughly {_amount(tunnel.bytes_sent)} sent"
        ),
        Ground.LARGE_ANSWERS: (
            f"{tunnel.large_answers:,} answers{during} were much larger than the others: "
            f"roughly {_amount(tunnel.bytes_received)} received"
        ),
        Ground.POLLING: (
            f"{tunnel.polls:,} queries of one size came at a steady pace, about every "
            f"{tunnel.poll_seconds:.1f} seconds,{_during(tunnel.polls * tunnel.poll_seconds, 'for')}"
        ),
        Ground.LARGE_QUERIES: (
            f"{tunnel.large_queries + tunnel.long_queries:,} queries{during} had room for names of up to "
            f"{round(max(tunnel.most_name_chars, tunnel.name_chars), -1)} characters, though headers or "
            f"padding may fill some of it: at most about {_amount(tunnel.most_bytes_sent)} sent"
        ),
        Ground.SHAPE: f"{tunnel.queries:,} queries{during} had the sizes and timing of a tunnel's",
    }
    told = set(tunnel.grounds)
    if told and tunnel.bytes_received >= LEAST_RECEIVED:
        told.add(Ground.LARGE_ANSWERS)
    return [sentence for ground, sentence in sentences.items() if ground in told]


def _during(seconds: float, word: str = "in") -> str:
    """Empty for flows that came without times."""
    if not seconds > 0:
        return ""
    for length, unit in _TIME_UNITS:
        if seconds >= 2 * length:
            return f" {word} {seconds / length:.0f} {unit}"
    return f" {word} {seconds:.0f} seconds" if seconds >= 2 else f" {word} under 2 seconds"


def _amount(count: int) -> str:
    """To two figures, which is all that an estimate is worth."""
    rounded = float(f"{count:.2g}")
    for size, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if rounded >= size:
            return f"{rounded / size:g} {unit}"
    return f"{rounded:g} bytes"
