"""Options that `extract` and `findings export` share: findings by id, and from a file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import quoted

if TYPE_CHECKING:
    from dohwatch.detect.finding import FindingRow

FindingIds = Annotated[
    list[str] | None,
    Option(
        "--finding", metavar="ID", help="A finding's id, from `findings list` or an alert. Repeat for more."
    ),
]
FindingsFile = Annotated[
    str | None,
    Option(
        "--from",
        metavar="FILE",
        help="Take the findings from the JSON or JSONL of a scan or of `findings list`, or - for stdin.",
    ),
]


def with_ids(findings: "list[FindingRow]", ids: Sequence[str] | None) -> "list[FindingRow]":
    """All of them if no id is given."""
    wanted = {id_.strip().lower() for id_ in ids or ()}
    for missing in sorted(wanted - {row.alert_id for row in findings}):
        raise InputError(f"--finding: no finding has the id {quoted(missing)}")
    return [row for row in findings if not wanted or row.alert_id in wanted]
