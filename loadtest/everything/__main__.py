"""Every feature through every interface, on the least input, a usual one and ten times that.

usage: python -m loadtest.everything [WORD...]

Words choose the rows that hold them all. It exits with 1 if a cost grows faster than its input.
Live capture needs root.
"""

import os
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.everything.features import FEATURES, Feature
from loadtest.everything.inputs import MAKERS

SCALE = 10
# What ten times the input may cost beyond ten times as much: caches fill, and small differences are noise.
TOLERANCE, NOISE_S, NOISE_MIB = 1.5, 0.1, 5.0


def outgrows(least: float, usual: float, large: float, noise: float) -> bool:
    """Start-up is set aside, or it would hide the growth."""
    return large - least > TOLERANCE * SCALE * (max(usual - least, 0) + noise)


def main(words: list[str], folder: Path) -> bool:
    @cache
    def made(name: str, amount: int) -> tuple[Path, int]:
        path = folder / f"{name}-{amount}".replace(" ", "-")
        return path, MAKERS[name](path, amount)

    def row(feature: Feature) -> tuple[str, bool]:
        inputs = [made(feature.input, size) for size in (feature.least, feature.usual, SCALE * feature.usual)]
        least = min(feature.run(inputs[0][0]) for _ in range(2))  # the first may have to compile
        usual, large = (feature.run(path) for path, _ in inputs[1:])
        slow = outgrows(least.cpu_s, usual.cpu_s, large.cpu_s, NOISE_S)
        fat = outgrows(least.peak_mib, usual.peak_mib, large.peak_mib, NOISE_MIB)
        each_us = (large.cpu_s - least.cpu_s) / (inputs[2][1] - inputs[0][1]) * 1e6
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
    with TemporaryDirectory(prefix="dohwatch-bench-") as scratch:
        sys.exit(main(sys.argv[1:], Path(scratch)))
