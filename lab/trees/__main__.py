"""Trains the shipped `trees` bundle, and prints how it does on sources and tools that it did not see.

python -m lab.trees OUT CAPTURES FLOWS.jsonl ROWS.csv...
"""

from pathlib import Path
from typing import Annotated

import typer

from dohwatch_models.training.columns.train import write_bundle
from lab.trees import corpus as rows
from lab.trees.boosted import fit
from lab.trees.corpus import CAPTURES, REPLAYED, Corpus
from lab.trees.trials import (
    FALSE_ALARM_RATE,
    TESTED_CHANGES,
    Trial,
    by_source,
    by_tool,
)


def main(
    out: Path,
    captures: Annotated[Path, typer.Argument(help="A folder of captures, labels.csv and sources.csv.")],
    flows: Annotated[Path, typer.Argument(help="Labelled flows of real networks.")],
    tables: Annotated[list[Path], typer.Argument(help="The lab's rows and CIRA's.")],
    simulated: Annotated[int, typer.Option(min=0, help="Connections to simulate.")] = 40_000,
) -> None:
    parts = [*rows.from_captures(captures / "labels.csv"), *map(rows.from_table, tables)]
    parts.append(rows.from_flows(flows, rows.repositories(captures / "sources.csv")))
    corpus = Corpus.of([*parts, rows.from_simulation(simulated)] if simulated else parts)
    trials = {
        "sources_left_out": Trial.run(corpus, by_source(corpus)),
        "tools_left_out": Trial.run(corpus, by_tool(corpus)),
    }
    reports = {title: trial.report() for title, trial in trials.items()}
    for title, report in reports.items():
        print(
            f"{title}: rows, called dns, tunnel if dns, tunnel by header change, at the real rows' threshold"
        )
        for group, figures in report.items():
            print(f"  {group:<36}", *figures.values())
    collections = sorted({source.split("/")[1] for source in corpus.source[corpus.origin == CAPTURES]})
    replayed = sorted({source.partition("/")[2] for source in corpus.source[corpus.origin == REPLAYED]})
    sources = [
        "CIRA-CIC-DoHBrw-2020 (MontazeriShatoori, Davidson, Kaur and Lashkari, 2020)",
        f"public captures, model-labelled: {', '.join(collections)}",
        f"public flows, model-labelled: {', '.join(replayed)}",
        "the lab",
    ]
    settings = {
        "simulated": simulated,
        "false_alarm_rate": FALSE_ALARM_RATE,
        "header_changes": TESTED_CHANGES,
    }
    thresholds = trials["sources_left_out"].thresholds
    write_bundle(out, fit(corpus), thresholds, corpus.values[corpus.whole], sources, settings | reports)


if __name__ == "__main__":
    typer.run(main)
