"""`dohwatch findings export`: findings as rules for a firewall, Suricata or a resolver."""

import sys
from contextlib import suppress
from enum import StrEnum
from time import time
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dohwatch.cli.chosen_findings import FindingIds, FindingsFile, with_ids
from dohwatch.cli.finding_sources import FilterOptions, SourceOptions
from dohwatch.cli.groups import grouped
from dohwatch.cli.options import AllowFile, OwnResolvers, Proxies, ResolverList
from dohwatch.cli.output import notice

if TYPE_CHECKING:
    from dohwatch.detect.lists import Sanctions
    from dohwatch.detect.marks import Mark

NAMED_A_REASON = 20


class ExportFormat(StrEnum):
    NFTABLES = "nftables"
    SURICATA = "suricata"
    RPZ = "rpz"


@grouped
def export(
    *,
    export_format: Annotated[ExportFormat, Option("--format", case_sensitive=False)],
    from_file: FindingsFile = None,
    finding: FindingIds = None,
    own_resolvers: OwnResolvers = None,
    proxy: Proxies = None,
    allow: AllowFile = None,
    resolvers: ResolverList = None,
    trust_names: Annotated[
        bool, Option("--trust-names", help="Also block names for which there is only the client's word.")
    ] = False,
    filters: FilterOptions,
    source: SourceOptions,
) -> None:
    """Write nftables sets, Suricata rules or an RPZ zone that block the open and the handled findings."""
    from dohwatch.lists.block_formats import FORMATS
    from dohwatch.lists.blocks import Blocker
    from dohwatch.lists.files import ListSources, read_lists
    from dohwatch.lists.finding_files import filtered, read_findings
    from dohwatch.monitor.state_folders import NoStore
    from dohwatch.runtime.state import NoDefaultFolder

    wanted, everything = filters.parsed(), FilterOptions().parsed()
    lists = read_lists(ListSources(resolvers, allow, proxy or (), own_resolvers or ()))
    sanctions: list[Sanctions] = [lists.sanctions()]
    marks: list[Mark] = []
    if from_file is not None:
        chosen = filtered(known := read_findings(from_file), wanted)
    # A scan's findings need no store, but what one sanctions stays open.
    optional = from_file is not None and not (source.state or source.agent)
    with suppress(*(NoStore, NoDefaultFolder) * optional), source.opened() as stored:
        sanctions.append(stored.sanctions())
        marks = [mark for mark in stored.marks() if mark.until is None or mark.until > time()]
        if from_file is None:
            known = stored.select(everything).findings
            chosen = known if wanted == everything else stored.select(wanted).findings
    chosen, written_as = with_ids(chosen, finding), FORMATS[export_format]
    blocker = Blocker(known, sanctions, marks, lists.resolvers, trust_names=trust_names)
    plan = blocker.plan(chosen, written_as.kinds)
    sys.stdout.write(written_as.text(plan.blocks, time()))
    for reason, subjects in plan.left_out.items():
        more = f" and {len(subjects) - NAMED_A_REASON:,} more" * (len(subjects) > NAMED_A_REASON)
        notice(f"left out {', '.join(subjects[:NAMED_A_REASON])}{more}: {reason}")
    notice(f"the export blocks {plan.blocked:,} of {len(chosen):,} findings")
