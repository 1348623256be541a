from dohwatch.datasets.sheets import read_sheets
from dohwatch_flows.dohlyzer.columns import VOLUMES
from dohwatch_models.training.columns import papers
from dohwatch_models.training.columns.data import usable_examples
from tests.models.training.columns.rows import CLASSES, write_rows


def share(cell):
    return float(cell.rstrip("%")) / 100


def test_the_tables_cover_both_papers_and_say_which_columns_are_lacking(tmp_path):
    rows = write_rows(tmp_path / "a.csv", CLASSES[:2] * 40, VOLUMES)
    second, first = papers.tables(read_sheets([rows]))
    assert [row[0] for row in second.rows] == ["Random forest", "AdaBoost", "SVM"]
    assert [row[0] for row in first.rows] == ["TCN", "LSTM", "SVM", "XGBoost"]
    assert all(share(row[1]) > 0.85 for row in second.rows + first.rows)
    assert "only 5 columns, 2 of the paper's six" in second.notes[1]


def test_the_papers_detector_fails_under_another_header_where_trees_does_not(shared):
    sheets = read_sheets([shared / "data/cira/benign-vs-malicious.csv.gz"])
    paper, _, trees = papers.header_change(usable_examples(sheets)["tunnel"].balanced(0), 0).rows
    assert share(paper[1]) > 0.99 > 0.5 > share(paper[2])
    assert min(share(trees[2]), share(trees[3])) >= 0.95 * share(trees[1])
