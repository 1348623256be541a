"""The one way in for labelled data: flows as JSONL, captures with a labels file, or DoHLyzer's CSV."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import PurePath

from dohwatch.datasets.captures import is_capture, read_captures
from dohwatch.datasets.dataset import Dataset
from dohwatch.datasets.flows import LabelledFlow, captures_of_flows, read_flows
from dohwatch.datasets.labels import Labels
from dohwatch.datasets.sheets import read_sheet
from dohwatch_common.errors import InputError
from dohwatch_common.streams import Named
from dohwatch_common.text.jsonl import holds_json
from dohwatch_common.text.lines import open_text
from dohwatch_models.sheet import Sheet

Notice = Callable[[str], None]


def read(data: Sequence[Named], labels: Named | None = None, notice: Notice = print) -> Dataset | list[Sheet]:
    """Flows that name no source count as one source, their file."""
    captures = [source for source in data if is_capture(source)]
    if captures and labels is None:
        raise InputError(
            f"{captures[0]} is a capture or a folder of them; give their labels with --labels FILE"
        )
    files, sheets = read_texts([source for source in data if source not in captures], bool(captures))
    if labels and not captures:
        raise InputError("--labels is for captures, and DATA holds none")
    if sheets:
        return sheets
    for name, flows in files:
        for flow in flows:
            flow.source = flow.source or PurePath(name).name
    from_flows = captures_of_flows(flow for _, flows in files for flow in flows)
    dataset = Dataset.of([*from_flows, *(read_captures(captures, Labels(labels), notice) if labels else ())])
    if not dataset.captures:
        raise InputError("DATA holds no labelled flow")
    return dataset


def read_dataset(data: Sequence[Named], labels: Named | None = None, notice: Notice = print) -> Dataset:
    """For those who have no use for DoHLyzer's rows."""
    found = read(data, labels, notice)
    if isinstance(found, list):
        raise InputError(f"{found[0].name} holds DoHLyzer's rows; give labelled flows or captures")
    return found


def read_texts(
    sources: Sequence[Named], beside_captures: bool = False
) -> tuple[list[tuple[str, list[LabelledFlow]]], list[Sheet]]:
    """Each file's name and flows, or else its rows: the two kinds do not mix."""
    with ExitStack() as files:
        texts = [files.enter_context(open_text(source)) for source in sources]
        tables = [text for text in texts if not holds_json(text)]
        if not tables:
            return [(text.name, read_flows(text)) for text in texts], []
        if beside_captures or len(tables) < len(texts):
            raise InputError(f"{tables[0].name} is not JSONL; DoHLyzer CSV cannot be mixed with flows")
        return [], list(map(read_sheet, tables))
