"""Every feature through every interface, on the least input, a usual one and ten times that.

usage: python -m loadtest.everything [WORD...]

Words choose the rows that hold them all. It exits with 1 if a cost grows faster than its input.
Live capture needs root.
"""

import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.everything.features import FEATURES, Feature
from loadtest.everything.inputs import MAKERS

SCALE = 10
# What ten times the input may cost beyond ten times as much: caches fill, and small differences are noise.
TOLERANCE, NOISE_S = 1.5, 0.1
# A peak that comes from starting up hides what a usual input adds later, so small rises show as none.
HIDDEN_SHARE = 0.03


def outgrows(sizes: Sequence[int], costs: Sequence[float], noise: float) -> bool:
    """Start-up is set aside, or it would hide the growth."""
    least, usual, large = costs
    growth = (sizes[2] - sizes[0]) / (sizes[1] - sizes[0])
    return large - least > TOLERANCE * growth * (max(usual - least, 0) + noise)


def main(words: list[str], folder: Path) -> bool:
    @cache
    def made(name: str, amount: int) -> tuple[Path, int]:
        path = folder / f"{name}-{amount}".replace(" ", "-")
        return path, MAKERS[name](path, amount)

    def row(feature: Feature) -> tuple[str, bool]:
        amounts = feature.least, feature.usual, SCALE * feature.usual
        paths, sizes = zip(*(made(feature.input, amount) for amount in amounts), strict=True)
        least = min(feature.run(paths[0]) for _ in range(2))  # the first may have to compile
        usual, large = map(feature.run, paths[1:])
        slow = outgrows(sizes, (least.cpu_s, usual.cpu_s, large.cpu_s), NOISE_S)
        peaks = least.peak_mib, usual.peak_mib, large.peak_mib
        fat = outgrows(sizes, peaks, HIDDEN_SHARE * least.peak_mib)
        each_us = (large.cpu_s - least.cpu_s) / (sizes[2] - sizes[0]) * 1e6
        cells = [
            feature.title,
            f"{feature.usual:,}",
            *(f"{own.cpu_s:.2f}" for own in (least, usual)),
            f"{large.cpu_s:.2f}" + " OUTGROWS ITS INPUT" * slow,
            f"{each_us:,.{2 if each_us < 10 else 0}f}",
            f"{usual.peak_mib:,.0f}",
            f"{large.peak_mib:,.0f}" + " OUTGROWS ITS INPUT" * fat,
        ]
        return f"| {' | '.join(cells)} |", slow or fat

    print("| Feature | Input | Usual size | CPU s: least | usual | 10x | µs each | MiB: usual | 10x |")
    print("|---|---|" + "--:|" * 7)
    outgrown = False
    for feature in FEATURES:
        if not all(word in feature.title for word in words):
            continue
        if "--interface" in feature.name and os.geteuid():
            print(f"| {feature.title} | not run: needs root |")
            continue
        line, grows = row(feature)
        print(line, flush=True)
        outgrown |= grows
    return outgrown


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = (
        "1"  # a training thread that waits for another spins, and that would count
    )
    with TemporaryDirectory(prefix="dohwatch-bench-") as scratch:
        sys.exit(main(sys.argv[1:], Path(scratch)))
