"""`dohwatch classify`."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from dohwatch.cli.options import (
    DEFAULT_MODEL,
    AgentUrl,
    CredentialsFolder,
    Model,
    NoNames,
    OutputFormat,
    ResolverList,
    check_for_agent,
)
from dohwatch.cli.output import Format, notice, started, write_csv, write_jsonl
from dohwatch.runtime.text import printable

if TYPE_CHECKING:
    from dohwatch.detect.result import Result

_LINE = "{:<12} {:<9} {:<8} {:>5} {:>8}  {}\n"


def classify(
    files: Annotated[
        list[str], Argument(metavar="FILE", help="Flows as JSONL, or DoHLyzer's CSV; - for stdin.")
    ],
    output_format: OutputFormat = Format.TABLE,
    model: Model = DEFAULT_MODEL,
    no_names: NoNames = False,
    resolvers: ResolverList = None,
    agent: AgentUrl = None,
    credentials: CredentialsFolder = None,
) -> None:
    """Give a verdict for each flow or DoHLyzer row, in order."""
    from dohwatch.scanning.tables import classify_files

    if agent is None:
        from dohwatch.inference.classifier import Classifier
        from dohwatch.lists.files import ListSources, read_lists
        from dohwatch_models.bundle import load

        classifier = Classifier(load(model), read_lists(ListSources(resolvers)))
        _write(classify_files(files, classifier, names=not no_names, notice=notice), output_format)
        return
    check_for_agent(model, resolvers)
    from dohwatch.client import Client, caller_access

    with Client(agent, **caller_access(credentials)) as client:
        batches = classify_files(files, client, names=not no_names, notice=notice)
        _write(batches, output_format, placed=True)


def _write(batches: "Iterator[list[Result]]", output_format: Format, *, placed: bool = False) -> None:
    from dohwatch.detect.result import Result, table_fields

    batches, fields = _flushed(started(batches)), table_fields(Result)
    if output_format is Format.JSONL:
        for results in batches:
            write_jsonl(results)
    elif output_format is Format.CSV:
        write_csv([*fields, "placement"] if placed else fields, batches)
    else:
        sys.stdout.write(_LINE.format(*fields[:5], "reason"))
        sys.stdout.writelines(map(_line, chain.from_iterable(batches)))


def _flushed(batches: "Iterable[list[Result]]") -> "Iterator[list[Result]]":
    """Whoever reads a live pipe should not wait for a full buffer."""
    for results in batches:
        yield results
        sys.stdout.flush()


def _line(result: "Result") -> str:
    p_dns, p_tunnel = ("-" if p is None else f"{p:.3f}" for p in (result.p_dns, result.p_tunnel))
    protocol, reason = result.protocol or "-", printable(result.reason)
    return _LINE.format(printable(str(result.id)), result.verdict, protocol, p_dns, p_tunnel, reason)
