"""`dohwatch findings`: list an agent's findings, and mark them."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Option, Typer

from dohwatch.cli.adapt import AFTER_TRAINING
from dohwatch.cli.export import export
from dohwatch.cli.finding_sources import FilterOptions, SourceOptions, absolute_time
from dohwatch.cli.groups import grouped
from dohwatch.cli.options import OutputFormat
from dohwatch.cli.output import Format, batched, notice, write_csv, write_jsonl
from dohwatch.detect.times import time_text
from dohwatch.runtime.text import aligned, printable
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch.detect.finding import FindingRow
    from dohwatch.detect.marks import Mark

Checked = TypeVar("Checked")

findings = Typer(help="List, mark and export what an agent has found.", no_args_is_help=True)

_ID = re.compile(r"[0-9a-f]{16}")


class Status(StrEnum):
    OPEN = "open"
    HANDLED = "handled"
    FALSE = "false"
    SANCTIONED = "sanctioned"


class Scope(StrEnum):
    PAIR = "pair"
    SERVER = "server"
    NAME = "name"
    DOMAIN = "domain"


@findings.command("list")
@grouped
def list_(
    *, output_format: OutputFormat = Format.TABLE, filters: FilterOptions, source: SourceOptions
) -> None:
    """List findings, the open and most severe first. `--host` gives one host's history."""
    from dohwatch.cli.summary import MAX_LINES, show_stored

    wanted = filters.parsed()
    if output_format is Format.TABLE:
        wanted = wanted._replace(limit=wanted.limit or MAX_LINES)
    with source.opened() as stored:
        summary = stored.select(wanted)
    if output_format is Format.JSONL:
        write_jsonl(summary.findings)
    elif output_format is Format.CSV:
        _write_csv(summary.findings)
    elif summary.findings:
        show_stored(summary.findings)
    else:
        print("No findings." if filters == FilterOptions() else "No finding matches.")
    if summary.left_out:
        notice(f"more findings match, with {summary.left_out:,} connections; raise --limit to see them")


@findings.command()
@grouped
def mark(
    target: Annotated[
        str,
        Argument(metavar="TARGET", help="A finding's id, or a server's address, range or name, or a domain."),
    ],
    status: Annotated[
        Status,
        Argument(metavar="STATUS", case_sensitive=False, help="handled, false or sanctioned; open undoes."),
    ],
    *,
    note: Annotated[str | None, Option(metavar="TEXT", help="Why, for whoever looks next.")] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="When it expires: an ISO date or time (UTC), or like 7d.")
    ] = None,
    scope: Annotated[
        Scope | None,
        Option(
            case_sensitive=False,
            help="With an id, mark its server, name or domain too. With a name, `domain` makes it a domain.",
        ),
    ] = None,
    tunnels: Annotated[
        bool, Option("--tunnels", help="Let a mark for a server, a name or a domain cover tunnels.")
    ] = False,
    client: Annotated[
        str | None, Option(metavar="ADDRESS|RANGE", help="Only for these clients. Not with an id.")
    ] = None,
    at: Annotated[
        str | None,
        Option(
            metavar="ADDRESS|RANGE", help="The name's address, besides those that plain DNS gives for it."
        ),
    ] = None,
    source: SourceOptions,
) -> None:
    """Say that a finding is handled, false or sanctioned, which stops its alerts."""
    from dohwatch.cli.summary import show_stored
    from dohwatch.detect.marks import FindingMarking, WideMarking

    for option, value in (("TARGET", target), ("--client", client), ("--at", at), ("--until", until)):
        if value is not None and not value.strip():
            raise InputError(f"{option} is empty")
    said = {"status": status.value, "note": note, "until": absolute_time(until, 1), "tunnels": tunnels}
    with source.opened() as stored:
        if not _ID.fullmatch(id_ := target.lower()):
            wide = _checked(said | {"client": client} | _aimed_at(target, scope, at), WideMarking)
            made = stored.mark_widely(wide)
            if status is Status.OPEN:
                print(f"{printable(target)} is no longer marked.")
            else:
                _show_marks([made])
                alike = stored.select(FilterOptions(status=[made.status]).parsed()).findings
                notice(_reach(made, sum(row.mark_id == made.id for row in alike)))
        elif client or at:
            raise InputError("--client and --at go with an address, a name or a domain, not with an id")
        else:
            own = _checked(said | {"scope": (scope or Scope.PAIR).value}, FindingMarking)
            try:
                show_stored([marked := stored.mark_finding(id_, own)])
                if marked.status != "open":
                    notice(f"Its alerts stop now. {_lesson(marked)}")
            except InputError:
                # It may be the id of a wider mark, or of one that has outlasted its finding.
                if status is not Status.OPEN or scope or id_ not in (each.id for each in stored.marks()):
                    raise
                stored.remove_mark(id_)
                print(f"Mark {id_} is removed.")


@findings.command()
@grouped
def marks(*, output_format: OutputFormat = Format.TABLE, source: SourceOptions) -> None:
    """List the marks that are in force, the latest first."""
    from dohwatch.detect.marks import Mark

    with source.opened() as stored:
        listed = stored.marks()
    if output_format is Format.JSONL:
        write_jsonl(listed)
    elif output_format is Format.CSV:
        write_csv(Mark.__struct_fields__, batched(listed))
    elif listed:
        _show_marks(listed)
    else:
        print("No marks.")


findings.command()(export)


def _reach(made: "Mark", covered: int) -> str:
    """What a wide mark has done or, if it has closed nothing, what it needs."""
    if covered:
        taught = "" if made.domain else f" Each is also a label. {AFTER_TRAINING}"
        return f"Stored findings that it covers: {covered:,}. Their alerts stop now.{taught}"
    needs = []
    if made.domain:
        needs.append("Write the domain as the finding shows it.")
    elif not made.name:
        needs.append("The address must be a server's; mark a client's findings by their ids.")
    elif not made.server:
        needs.append("A name counts only where plain DNS gave its address; --at adds one.")
    if not made.domain:
        needs.append("A tunnel needs --tunnels, and one in plain DNS also --scope domain.")
    return " ".join(["It covers no stored finding, but applies to later ones and to `scan --marks`.", *needs])


def _lesson(row: "FindingRow") -> str:
    from dohwatch.detect.marks import is_known_resolver, label_of

    if not row.sizes:
        return "No model judges such traffic, so none learns from this."
    if label := label_of(row.status, row.verdict, known_resolver=is_known_resolver(row)):
        return f"Its connections now have the label `{label}`. {AFTER_TRAINING}"
    return "Its server is known to be a resolver, so no model learns from this."


def _aimed_at(target: str, scope: Scope | None, at: str | None) -> dict[str, str | None]:
    from dohwatch.detect.matching import is_like_an_address

    if not {".", ":"} & set(target):
        raise InputError(
            f"{target!r} is no finding's id (16 hex digits, as in `findings list`), address or full name"
        )
    is_address = is_like_an_address(target)
    if scope not in ((None, Scope.SERVER) if is_address else (None, Scope.NAME, Scope.DOMAIN)):
        raise InputError(f"--scope {scope} does not go with {'an address' if is_address else 'a name'}")
    if at and (is_address or scope is Scope.DOMAIN):
        raise InputError("--at goes with a server's name")
    if is_address:
        return {"server": target}
    return {"domain": target} if scope is Scope.DOMAIN else {"name": target, "server": at}


def _checked(fields: Mapping[str, object], kind: type[Checked]) -> Checked:
    import msgspec

    try:
        return msgspec.json.decode(msgspec.json.encode(fields), type=kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"the mark cannot be used: {error}") from None


def _show_marks(listed: "list[Mark]") -> None:
    def cells(each: "Mark") -> list[str]:
        server = " at ".join(filter(None, [each.domain or each.name, each.server]))
        until, tunnels = time_text(each.until) if each.until else "", "yes" if each.tunnels else "no"
        texts = each.id, each.status, each.scope, each.client or "any", server, tunnels, until, each.note
        return list(map(printable, texts))

    headings = "Mark", "Status", "Scope", "Client", "Server or domain", "Tunnels", "Until (UTC)", "Note"
    print(*aligned([headings, *map(cells, listed)]), sep="\n")


def _write_csv(rows: "list[FindingRow]") -> None:
    """A table has no room for the timeline or the records, so it gets the Community IDs of the former."""
    from types import SimpleNamespace

    from dohwatch.detect.finding import FindingRow

    left_out = "alert_id", "status", "sizes", "times_ms", "timeline"
    fields = ["alert_id", "status", *(name for name in FindingRow.__struct_fields__ if name not in left_out)]

    def flat(row: FindingRow) -> SimpleNamespace:
        values = {name: getattr(row, name) for name in fields}
        values |= {name: tuple(map(str, each)) for name, each in values.items() if isinstance(each, list)}
        ids = dict.fromkeys(each for period in row.timeline for each in period.community_ids)
        return SimpleNamespace(**values, community_ids=tuple(ids))

    write_csv([*fields, "community_ids"], batched(map(flat, rows)))
