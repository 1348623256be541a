import csv
import io
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dohwatch_common.errors import InputError
from dohwatch_common.text.table import SEPARATORS, Table
from tests.common.text.files import opened


def read(tmp_path, content):
    with opened(tmp_path, content) as text:
        rows = Table(text, ["note"], required=["host_name", "rate"]).rows()
        return [(row.text("host_name"), row.number("rate")) for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        "host_name,rate\na,1.5\nb,-2000\n",
        "HOST NAME ;Rate\na;1,5\nb;-2.000\n",
        "rate\thost_name\textra\n1.5\ta\tx\n-2e3\tb\ty\n",
        "host_name|rate|\na|1.5|\nb|\N{MINUS SIGN}2000|\n",
        '"host_name", "rate"\n"a", "1.5"\n"b", "-2,000"\n',
        "host_name;rate\na;1,5\nb;-2\N{NO-BREAK SPACE}000\n",
        "sep=,\nRates by host\nnote,exported today\n\nhost_name,rate\na,1.5\n,\n  \nb,-2000\n,\n",
        "host_name,rate\na,1.5\nhost_name,rate\nb,-2000",
        'host_name,rate,note\na,1.5\nb,-2000,"two\nlines"\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == [("a", 1.5), ("b", -2000)]


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "#N/A", "null"])
def test_a_missing_number_is_nan(tmp_path, cell):
    assert math.isnan(read(tmp_path, f"host_name,rate\na,{cell}\n")[0][1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,1.5\nb,2\n", "no header with columns such as host_name, rate"),
        ("Title\nhost_name,note\na,b\n", "line 2: the header lacks rate"),
        ("host_name,rate,RATE\n", "line 1: two columns are named rate"),
        ("host_name;rate\na;1,234\n", "line 2: '1,234' in rate could be a fraction or thousands"),
        ("host_name;rate\na;1.234\n", "line 2: '1.234' in rate could be a fraction or thousands"),
        ("host_name;rate\na;1,5\nb;2.5\n", "line 3: '2.5' in rate is not a number with ','"),
        ("host_name,rate\na,1,5\n", "line 2: 3 cells separated by ','; the header has 2"),
        ("host_name,rate,\na,1,5\n", "line 2: 3 cells"),
        ("host_name,rate\na,1\nb;2\n", "line 3: 1 cells"),
        ("host_name,rate\na,#DIV/0!\n", "line 2: '#DIV/0!' in rate is not a number"),
        ('host_name,rate\n"a,1\nb,2\n', "line 2: broken quotes"),
        ("host_name,rate\na,1\nTotal,1\n", "line 3: a row of totals"),
        ("10.0.0.1,2\nhost_name,rate\na,1\n", "line 1: data above the header"),
    ],
)
def test_an_ambiguity_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_quoted_line_breaks_may_cross_blocks_and_lines_are_still_counted(tmp_path):
    note = "x\n" * 500
    content = "host_name,rate,note\n" + "".join(f'h,{number},"{note}"\n' for number in range(2500))
    with opened(tmp_path, content) as text:
        rows = [
            (row.line, row.number("rate"), row.cells["note"]) for row in Table(text, ["rate", "note"]).rows()
        ]
    assert rows == [(2 + 501 * number, number, note) for number in range(2500)]


@given(
    rows=st.lists(
        st.tuples(st.text('ab,;|\t"\n', min_size=1).map("<{}>".format), st.floats(allow_nan=False))
    ),
    separator=st.sampled_from(SEPARATORS),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, quoting):
    rows, content = [("first", 0.5), *rows], io.StringIO()
    csv.writer(content, delimiter=separator, quoting=quoting).writerows([("host_name", "rate"), *rows])
    assert read(tmp_path_factory.mktemp("table"), content.getvalue()) == rows


def test_rows_keep_their_numbers_and_quoted_line_breaks_among_blank_lines(tmp_path):
    gap = "\n" * 2_200_000
    content = f'host_name,rate\n\n"a\n\nb",1\n{gap}c,2\n \n'
    assert read(tmp_path, content) == [("a\n\nb", 1), ("c", 2)]
    with pytest.raises(InputError, match="line 2200008: 'x' in rate"):
        read(tmp_path, f"{content}d,x")
