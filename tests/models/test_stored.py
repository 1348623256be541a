"""Bundles as released versions wrote them. Never regenerate these: users hold ones like them."""

import json
from pathlib import Path

import numpy as np
import pytest

from dohwatch.inference.classifier import Classifier
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import Flow
from dohwatch_models import bundle
from dohwatch_models.training.store import load_network

STORED = Path(__file__).parent / "stored"


def test_a_records_bundle_of_format_1_opens_whole_and_scores_flows_as_it_did():
    model = bundle.load(STORED / "records-format-1")
    for case in json.loads((STORED / "records-format-1.json").read_text()):
        (logits,) = model.score(model.windows(FlowBatch.of([Flow(**case["flow"])])))
        assert logits.tolist() == pytest.approx(case["logits"], abs=1e-3)
    assert load_network(STORED / "records-format-1").architecture.filters == 4


@pytest.mark.parametrize("name", ["records-features-2", "records-features-3", "records-int8-copies"])
def test_a_bundle_with_trees_or_int8_copies_scores_flows_as_it_did(name):
    model = bundle.load(STORED / name)
    for case in json.loads((STORED / f"{name}.json").read_text()):
        logits = model.score(model.windows(FlowBatch.of([Flow(**case["flow"])])))
        np.testing.assert_allclose(logits, case["logits"], atol=1e-3)


def test_a_columns_bundle_of_format_1_opens_whole_and_judges_rows_as_it_did():
    columns = ("Duration", "FlowBytesSent", "FlowBytesReceived")
    rows = [(2, 1000, 70_000), (40, 4000, 6000), (100, 60_000, 60_000)]
    flows = [Flow(stats=dict(zip(columns, row, strict=True))) for row in rows]
    results = Classifier(bundle.load(STORED / "columns-format-1")).classify(flows)
    assert [result.verdict for result in results] == ["other", "dns", "tunnel"]
