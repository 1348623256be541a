"""Made-up flows of three plainly different kinds, for tests that need something to learn or score."""

import numpy as np

from dohwatch_flows.batch import FlowBatch
from dohwatch_models import features
from dohwatch_models.examples import Example, Examples

SIZES = {
    "dns": ((60, 100), (100, 400)),
    "tunnel": ((280, 290), (300, 1100)),
    "other": ((400, 900), (2000, 16000)),
}


def example(label, random, records=24, **fields):
    asked, answered = SIZES[label]
    sizes = [
        int(random.integers(*answered)) * -1 if at % 2 else int(random.integers(*asked))
        for at in range(records)
    ]
    times = np.cumsum(random.exponential(40, records)).round(3)
    return Example(sizes=sizes, times_ms=(times - times[0]).tolist(), label=label, **fields)


def rows(sources=4, each=12, seed=0):
    random = np.random.default_rng(seed)
    return [
        example(
            label,
            random,
            int(random.integers(8, 70)),
            source=f"net-{source}",
            server=number,
            tool=f"tool-{number % 2}" if label == "tunnel" else None,
            protocol=None if label == "other" else "dot",
        )
        for source in range(sources)
        for label in SIZES
        for number in range(each * list(SIZES).index(label), each * (1 + list(SIZES).index(label)))
    ]


def examples(**options):
    return Examples.of(rows(**options))


def windows_of(*flows):
    return features.windows(FlowBatch.of(flows))
