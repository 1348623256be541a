"""From files of flows or DoHLyzer rows to results, a batch at a time, here or through an agent."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING

from dohwatch.detect.result import Result
from dohwatch.inference.classifier import Classifier
from dohwatch_common.errors import InputError
from dohwatch_common.streams import Named
from dohwatch_common.text.jsonl import holds_json, read_jsonl
from dohwatch_common.text.lines import Text, open_text
from dohwatch_flows.dohlyzer.csv_reader import ID, DohlyzerTable
from dohwatch_flows.flow import Flow
from dohwatch_models import bundle

if TYPE_CHECKING:
    from dohwatch.client import Client


def classify_files(
    files: Sequence[Named],
    classifier: "Classifier | Client",
    *,
    names: bool = True,
    notice: Callable[[str], object] = lambda _: None,
) -> Iterator[list[Result]]:
    """A row without an id gets its number, counted from 1 through all the files."""
    for line in classifier.model.limits if isinstance(classifier, Classifier) else ():
        notice(line)
    numbers = count(1)
    for file in files:
        with open_text(file) as text:
            if _holds_json(text, file):
                read = classify_batches(
                    read_jsonl(text, Flow), classifier, names=names, where=f"{text.name}, "
                )
            else:
                read = _rows(text, classifier, notice)
            judged = False
            for results in numbered(read, numbers):
                judged = True
                yield results
            if not judged:
                notice(f"{text.name} holds no rows")


def numbered(batches: Iterable[list[Result]], numbers: Iterator[int]) -> Iterator[list[Result]]:
    for results in batches:
        for result, number in zip(results, numbers, strict=False):
            if result.id is None:
                result.id = number
        yield results


def classify_batches(
    batches: Iterable[list[Flow]], classifier: "Classifier | Client", *, names: bool, where: str = ""
) -> Iterator[list[Result]]:
    done = 0
    for flows in batches:
        if not names:
            for flow in flows:
                flow.sni = flow.alpn = flow.server_port = flow.server_ip = flow.target = None
        try:
            yield classifier.classify(flows)
        except InputError:
            if not isinstance(classifier, Classifier):
                raise
            # Go through them singly, to keep the good ones before it and to say which it is.
            for number, flow in enumerate(flows, done + 1):
                try:
                    yield classifier.classify([flow])
                except InputError as error:
                    raise InputError(f"{where}flow {number}: {error}") from None
        done += len(flows)


def _holds_json(text: Text, file: Named) -> bool:
    try:
        return holds_json(text)
    except InputError:
        from dohwatch.datasets.captures import is_capture  # which loads the meter

        if is_capture(file):
            raise InputError(
                f"{text.name} is a capture: use `scan`, or make flows of it with `flows`"
            ) from None
        raise


def _rows(
    text: Text, classifier: "Classifier | Client", notice: Callable[[str], object]
) -> Iterator[list[Result]]:
    table = DohlyzerTable(text)
    columns = table.columns
    if isinstance(classifier, Classifier):
        given, used = classifier.model, classifier.columns_model
        if given is not used and given.name != bundle.DEFAULT:
            notice(f"model {given.name!r} reads records, so {used.name!r} judges the rows of {text.name}")
        used.require(columns, text.name)
        columns = used.columns
    for rows in table.batches(columns):
        ids = [cell or None for cell in rows.notes.get(ID, [""] * len(rows))]
        if isinstance(classifier, Classifier):
            yield classifier.classify_rows(rows.values, ids)
        else:
            stats = (dict(zip(columns, values, strict=True)) for values in rows.values.tolist())
            yield classifier.classify([Flow(id_, stats=own) for id_, own in zip(ids, stats, strict=True)])
