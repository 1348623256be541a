"""`dohwatch extract`: the packets of findings, hosts or Community IDs, as a capture of their own."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dohwatch.cli.chosen_findings import FindingIds, FindingsFile, with_ids
from dohwatch.cli.finding_sources import FilterOptions, SourceOptions
from dohwatch.cli.groups import grouped
from dohwatch.cli.options import Captures
from dohwatch.cli.output import notice, progress
from dohwatch_common.errors import InputError, filling

if TYPE_CHECKING:
    from dohwatch.detect.finding import FindingRow
    from dohwatch_flows.extraction.extractor import Wanted


@grouped
def extract(
    captures: Captures,
    *,
    output: Annotated[
        str, Option("-w", "--write", metavar="FILE", help="The capture to write, or - for stdout.")
    ],
    finding: FindingIds = None,
    from_file: FindingsFile = None,
    host: Annotated[
        list[str] | None,
        Option(metavar="ADDRESS|RANGE", help="Every IP packet from or to it. Repeat for more."),
    ] = None,
    community_id: Annotated[
        list[str] | None, Option(metavar="ID", help="A TCP or UDP connection. Repeat for more.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="No packet before this ISO date or time (UTC).")
    ] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="No packet after it.")] = None,
    source: SourceOptions,
) -> None:
    """Write the packets of findings, hosts or Community IDs to a capture of their own."""
    from tempfile import TemporaryFile

    from dohwatch.scanning.extracting import check_is_no_input, replacing
    from dohwatch_flows.extraction.extractor import Extractor
    from dohwatch_flows.sources import in_order, is_pipe, total_bytes

    if not (finding or from_file or host or community_id):
        raise InputError("say which packets: give --finding, --from, --host or --community-id")
    if from_file == "-" and "-" in captures:
        raise InputError("standard input can hold a capture or the findings, not both")
    folder = None if is_pipe(output) else Path(output).resolve().parent
    if folder and (Path(output).is_dir() or not folder.is_dir()):
        raise InputError(f"-w {output}: " + ("is a folder" if folder.is_dir() else "there is no such folder"))
    notices: list[str] = []
    findings = _findings(finding, from_file, source)
    wanted = _wanted(findings, host or [], community_id or [], FilterOptions(None, since, until), notices)
    inputs = in_order(captures, notices)
    check_is_no_input(output, [*inputs, *filter(None, [from_file])])
    with TemporaryFile(dir=folder) as spool:  # beside the output, since /tmp may be memory
        extractor = Extractor(wanted, spool)
        with progress("Reading", total_bytes(captures)) as advance, filling(spool, folder):
            extractor.read(inputs, advance)
        for line in (*notices, *extractor.series.notices):
            notice(line)
        if not extractor.packets_wanted:
            raise InputError(f"none of the {extractor.packets_read:,} packets matches; nothing was written")
        pcapng = output.endswith(".pcapng") or not extractor.fits_pcap
        with replacing(output) as file:
            extractor.write(file, pcapng=pcapng)
    notice(
        f"wrote {extractor.packets_wanted:,} of {extractor.packets_read:,} packets to "
        f"{'standard output' if output == '-' else output}, as {'pcapng' if pcapng else 'pcap'}"
    )


def _findings(ids: list[str] | None, from_file: str | None, source: SourceOptions) -> "list[FindingRow]":
    if from_file:
        from dohwatch.lists.finding_files import read_findings

        # Without ids, those that a scan's table would list.
        return [row for row in with_ids(read_findings(from_file), ids) if ids or not row.allowed]
    if not ids:
        return []
    with source.opened() as stored:
        return with_ids(stored.select(FilterOptions().parsed()).findings, ids)


def _wanted(
    findings: "list[FindingRow]", hosts: list[str], ids: list[str], times: FilterOptions, notices: list[str]
) -> "Wanted":
    """Each option is read as the filter of its name is."""
    from dohwatch.scanning.extracting import packets_of
    from dohwatch_flows.extraction.extractor import Wanted
    from dohwatch_flows.extraction.patterns import Pattern

    patterns, community_ids = packets_of(findings, notices)
    patterns += map(Pattern, filter(None, (FilterOptions(host=each).parsed().host for each in hosts)))
    community_ids.update(
        filter(None, (FilterOptions(community_id=each).parsed().community_id for each in ids))
    )
    span = times.parsed()
    return Wanted(patterns, community_ids, span.since, span.until)
