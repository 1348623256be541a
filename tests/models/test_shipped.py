"""Floors for the shipped bundles, on the lab's data. They catch a broken or badly retrained bundle.

The split models never saw these flows, but learned like ones, so the figures say nothing of other networks.
"""

import numpy as np
import pytest

from dohwatch.datasets.reading import read_dataset
from dohwatch.datasets.sheets import read_sheets
from dohwatch.evaluate.gate import VALIDATION_FLOWS
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_models import bundle
from dohwatch_models.evidence import logit, weigh
from dohwatch_models.metrics import measure
from tests.conftest import ROOT


def both_decisions(model, label, dns, tunnel):
    thresholds, is_dns = model.manifest.thresholds, label != "other"
    return (
        measure(is_dns, dns, logit(thresholds.dns)),
        measure(label[is_dns] == "tunnel", tunnel[is_dns], logit(thresholds.tunnel)),
    )


@pytest.mark.parametrize(
    ("name", "least_auc", "least_recall"), [("compact", 0.95, 0.4), ("paper", 0.94, 0.3)]
)
def test_a_split_model_finds_dns_and_tunnels_with_few_false_alarms(name, least_auc, least_recall):
    model, examples = bundle.load(name), read_dataset([VALIDATION_FLOWS]).examples
    examples = examples[examples.judged]
    windows = model.windows(examples.flows)
    evidence = weigh(windows, model.score(windows), len(examples))
    for found in both_decisions(model, examples.label, evidence["dns"], evidence["tunnel"]):
        assert found.roc_auc > least_auc
        assert found.recall > least_recall
        assert found.specificity > 0.97


def test_trees_finds_dns_and_tunnels_with_few_false_alarms():
    model, (sheet,) = bundle.load("trees"), read_sheets([ROOT / "lab/columns.csv.gz"])
    scores = model.score(sheet.values[:, list(map(STATISTICS.index, model.columns))])
    dns, tunnel = both_decisions(model, sheet.classes, *np.transpose(scores))
    assert dns.roc_auc > 0.94
    assert dns.recall > 0.65
    assert dns.specificity > 0.96
    assert tunnel.roc_auc > 0.99
    assert tunnel.specificity > 0.995
