"""From what the user named to the captures to read, in the order in which they were recorded."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from dohwatch_common.errors import InputError
from dohwatch_common.streams import STANDARD_INPUT, Named, name_of
from dohwatch_flows.capture.reader import BrokenCapture, NotACapture, OtherFormat, read_packets
from dohwatch_flows.capture.times import start_of

# What differs between the files of one rotated capture: counters, dates, and compression of the older ones.
# A word that comes before the counter, such as eth0, keeps its digits.
_ROTATION_MARKS = re.compile(r"\d+|\.(?:gz|zst|lz4|bz2|xz)$|(?<![^\W_])([a-zA-Z]{2}[^\W_]*(?=[_.-]+\d))")
SKIPPED_FILES_NAMED = 3


class Ordered(list[Named]):
    """Captures that were sound when they were listed. Every reading of them takes the same ones."""

    def __init__(self, sources: Iterable[Named] = ()) -> None:
        super().__init__(sources)
        self.damaged = 0  # how many others in their folders were skipped as broken
        self.starts_us: dict[Named, int] = {}

    def start_us(self, file: Named) -> int:
        if file not in self.starts_us:
            with suppress(InputError):  # which reading it will report
                self.starts_us[file] = _first_time(Path(file))
        return self.starts_us.get(file, 0)


def in_order(sources: Iterable[Named], notices: list[str]) -> Ordered:
    """Expand folders, and put each series of rotated files in the order of their first packets.

    Every file is opened here, so that a bad one is refused before any work is done.
    """
    if isinstance(sources, Ordered):
        return sources
    series: dict[tuple[Path, str], list[tuple[int, Path]]] = defaultdict(list)
    pipes: list[Named] = []
    seen: set[Path] = set()
    ordered = Ordered()
    for source in sources:
        if source == "":  # an unset shell variable, which must not come to mean the current folder
            raise InputError("a capture's name is empty")
        if is_pipe(source):
            pipes.append(source)
            continue
        path = Path(source)
        found = _captures_in(path, notices, ordered) if path.is_dir() else [(_first_time(path), path)]
        for start, file in found:
            if file.resolve() not in seen:
                seen.add(file.resolve())
                ordered.starts_us[file] = start
                series[file.parent, series_name(file)].append((start, file))
    ordered += [file for files in sorted(map(sorted, series.values())) for _, file in files] + pipes
    return ordered


def series_name(file: Path, mark: str = "") -> str:
    """With `mark` in the place of what rotation changes."""
    return _ROTATION_MARKS.sub(lambda found: found[1] or mark, file.name)


def total_bytes(sources: Iterable[Named]) -> int | None:
    """The size on disk of all that `sources` name, for a progress bar; None if one of them is a pipe."""
    total = 0
    for source in sources:
        if is_pipe(source):
            return None
        path = Path(source)
        total += sum(file.stat().st_size for file in [path, *_files_in(path, [])] if file.is_file())
    return total


def is_pipe(source: Named) -> bool:
    path = Path(source)
    try:
        return os.fspath(source) == STANDARD_INPUT or path.is_fifo() or path.is_char_device()
    except OSError as error:
        raise InputError(f"{name_of(source)}: {error.strerror}") from None


def _files_in(folder: Path, errors: list[OSError]) -> list[Path]:
    paths = (Path(root, name) for root, _, names in os.walk(folder, onerror=errors.append) for name in names)
    return sorted(path for path in paths if path.is_file())


def _captures_in(folder: Path, notices: list[str], ordered: Ordered) -> Iterator[tuple[int, Path]]:
    errors: list[OSError] = []
    files = _files_in(folder, errors)
    if errors:
        raise InputError(f"{name_of(errors[0].filename)}: {errors[0].strerror}")
    skipped, broken = [], []
    named: list[InputError] = []
    for file in files:
        try:
            yield _first_time(file), file
        except NotACapture as error:
            named += [error] * isinstance(error, OtherFormat)
            skipped.append(name_of(file.relative_to(folder)))
        except BrokenCapture as error:
            broken.append(error)
    if len(skipped) + len(broken) == len(files):
        example = f"; {named[0]}" if named else ""
        raise (
            broken[0]
            if broken
            else InputError(f"{name_of(folder)}: holds no pcap or pcapng capture{example}")
        )
    notices += map(str, broken)
    ordered.damaged += len(broken)
    if skipped:
        more = len(skipped) - SKIPPED_FILES_NAMED
        listed = ", ".join(skipped[:SKIPPED_FILES_NAMED]) + (f" and {more:,} more" if more > 0 else "")
        notices.append(f"{name_of(folder)}: skipped what is not a capture: {listed}")


def _first_time(file: Path) -> int:
    with closing(read_packets(file, [])) as chunks:
        return next((start_of(packets) for _, packets in chunks if len(packets)), 0)
