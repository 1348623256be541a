"""The findings and marks in a state folder, for commands that run beside an agent or without one."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import time
from typing import TypeVar

from dohwatch.detect.finding import FindingRow, Summary
from dohwatch.detect.finding_filter import FindingFilter
from dohwatch.detect.lists import Sanctions
from dohwatch.detect.marks import FindingMarking, Mark, WideMarking
from dohwatch.monitor.finding_tables import joined
from dohwatch.monitor.store import FILE, NotFound, StateFile
from dohwatch.runtime.state import agent_folders
from dohwatch_common.errors import InputError

Answer = TypeVar("Answer")


class NoStore(InputError):
    """No agent has kept findings there."""


class StateFolders:
    """The named folder, or else those of all this user's agents that were given none."""

    def __init__(self, folder: Path | None) -> None:
        self._folders = [folder] if folder else agent_folders()

    def select(self, wanted: FindingFilter) -> Summary:
        return joined([file.select(wanted, time()).decoded() for file in self._files()], wanted.limit)

    def sanctions(self) -> Sanctions:
        parts = [file.sanctions(time()) for file in self._files()]
        return Sanctions(
            *(
                sorted({text for part in parts for text in getattr(part, field)})
                for field in Sanctions.__struct_fields__
            )
        )

    def marks(self) -> list[Mark]:
        """The latest first."""
        stored = (mark for file in self._files() for mark in file.overview(time()).marks.all)
        return sorted(set(stored), key=lambda mark: -mark.ts)

    def mark_finding(self, id_: str, marking: FindingMarking) -> FindingRow:
        return self._wherever_found(lambda file, now: file.mark_finding(id_, marking, now))

    def mark_widely(self, marking: WideMarking) -> Mark:
        """It makes the store if there is none, since marks also serve scans."""
        if marking.mark(time()).status != "open" and not self._existing():
            self._folders[0].mkdir(0o700, parents=True, exist_ok=True)
            StateFile(self._folders[0]).create()
        return self._wherever_found(lambda file, now: file.mark_widely(marking, now))

    def remove_mark(self, id_: str) -> None:
        self._wherever_found(lambda file, now: file.remove_mark(id_, now))

    def _wherever_found(self, change: Callable[[StateFile, float], Answer]) -> Answer:
        (*others, last), now, answers = self._files(), time(), []
        for file in others:
            with suppress(NotFound):
                answers.append(change(file, now))
        with suppress(*[NotFound] * bool(answers)):
            answers.append(change(last, now))
        return answers[0]

    def _existing(self) -> list[StateFile]:
        try:
            return [StateFile(folder) for folder in self._folders if (folder / FILE).exists()]
        except OSError as error:
            raise InputError(
                f"{error.filename}: {error.strerror}; use the agent's user, or --agent"
            ) from None

    def _files(self) -> list[StateFile]:
        if not (files := self._existing()):
            # An empty list would read as a clean network.
            raise NoStore(
                f"there is no {FILE} in {self._folders[0]}: give the --state of an agent that has watched "
                "an interface, or run this as its user"
            )
        return files
