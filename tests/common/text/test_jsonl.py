import math
from itertools import chain
from typing import Literal

import pytest

from dohwatch_common.errors import InputError
from dohwatch_common.text.jsonl import holds_json, read_jsonl
from dohwatch_flows.flow import Flow
from tests.common.text.files import opened

GOOD = '{"sizes": [1, -2], "sni": "A.example", "transport": "quic", "label": "dns"}\n'


class Labelled(Flow):
    label: Literal["other", "dns"] | None = None


def read(tmp_path, content):
    with opened(tmp_path, content) as text:
        return list(chain.from_iterable(read_jsonl(text, Labelled)))


@pytest.mark.parametrize(
    "content",
    [
        GOOD,
        f"Flows of Monday\n\n{GOOD}\n  \n",
        GOOD.replace('"sni"', '"SNI"'),
        GOOD.replace('"sizes"', '"Sizes"').replace("quic", "QUIC").replace("dns", "Dns"),
        GOOD.replace("[1, -2]", "[1.0, -2.0]"),
        GOOD.replace("{", '{"unknown": NaN, '),
    ],
)
def test_an_object_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == [
        Labelled(sizes=[1, -2], sni="A.example", transport="quic", label="dns")
    ]


def test_nan_as_python_writes_it_is_a_missing_statistic(tmp_path):
    assert math.isnan(read(tmp_path, '{"stats": {"Duration": NaN}}')[0].stats["Duration"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"sizes": [1, 2', "not one JSON object"),
        ('[{"sizes": [1]}]', "a JSON array"),
        ("12", "not a JSON object"),
        ('{"sizes": [1.5]}', r"Expected `int`.*sizes\[0\]"),
        ('{"sizes": [1], "times_ms": [NaN]}', "Expected `float`"),
        ('{"sizes": [1], "SIZES": [2]}', "two keys are named `sizes`"),
        ('{"sni": "a"}', "`sizes` is required"),
        ('{"sizes": [1], "id": "\\ud800"}', ".*surrogate"),
        ('{"x": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named_after_the_good_ones_are_handed_out(tmp_path, line, message):
    found = []
    with (
        opened(tmp_path, f"{GOOD}\n{line}\n{GOOD}") as text,
        pytest.raises(InputError, match=f"line 3: {message}"),
    ):
        found.extend(chain.from_iterable(read_jsonl(text, Flow)))
    assert len(found) == 1


def test_a_damaged_first_line_is_not_taken_for_a_title(tmp_path):
    with pytest.raises(InputError, match="line 1: not a JSON object"):
        read(tmp_path, GOOD[5:] + GOOD)


@pytest.mark.parametrize(
    ("content", "expected"),
    [(f"Title\n{GOOD}", True), ("", True), ("[export]\nDuration,Label\n1,Benign\n", False)],
)
def test_json_is_told_from_csv_by_content(tmp_path, content, expected):
    with opened(tmp_path, content, "rows.csv") as text:
        assert holds_json(text) is expected


@pytest.mark.parametrize("blank", ["\n", " \t\r\n"])
def test_lines_keep_their_numbers_among_millions_of_blank_ones(tmp_path, blank):
    gap = blank * 1_200_000
    assert len(read(tmp_path, f"{gap}{GOOD}{gap}  {GOOD}{gap} ")) == 2
    with pytest.raises(InputError, match="line 2400002: not one JSON object"):
        read(tmp_path, f"{gap}{GOOD}{gap}{{")
