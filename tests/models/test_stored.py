"""Bundles as released versions wrote them. Never regenerate these: users hold ones like them."""

import json
from pathlib import Path

import pytest

from dohwatch_flows.flow import Flow
from dohwatch_models import bundle
from dohwatch_models.training.store import load_network
from tests.models.samples import windows_of

STORED = Path(__file__).parent / "stored"


def test_a_records_bundle_of_format_1_opens_whole_and_scores_flows_as_it_did():
    model = bundle.load(STORED / "records-format-1")
    for case in json.loads((STORED / "records-format-1.json").read_text()):
        (logits,) = model.score(windows_of(Flow(**case["flow"])))
        assert logits.tolist() == pytest.approx(case["logits"], abs=1e-3)
    assert load_network(STORED / "records-format-1").architecture.filters == 4
