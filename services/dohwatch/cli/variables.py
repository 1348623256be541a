"""Finds `DOHWATCH_` variables that no command reads, since a misspelt one would silently do nothing."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from dohwatch.cli.output import notice
from dohwatch_common.errors import InputError

PREFIX = "DOHWATCH_"
# A secret, and the Compose file's folder of lists.
_WITHOUT_OPTION = {"WEBHOOK", "LISTS"}
# Kubernetes sets these for each service whose name starts with dohwatch.
_SERVICE_LINK = re.compile(r"(.*_)?(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT_\d+_(TCP|UDP|SCTP)(_[A-Z]+)?)")
_LINKED_PORT = re.compile(r"(tcp|udp|sctp)://.*")
_MISSPELT, _SIMILAR = 0.7, 0.55  # by difflib's ratio


def check_variables(command: Any, every_command: Callable[[], Any]) -> None:
    """A name close to an unset one that `command` reads is an error. Any other may be the user's own."""
    given = set()
    for variable, value in list(os.environ.items()):
        if (name := variable.removeprefix(PREFIX)) == variable or _SERVICE_LINK.fullmatch(name):
            continue
        if name.endswith("PORT") and _LINKED_PORT.fullmatch(value):
            del os.environ[variable]  # a service named dohwatch brings DOHWATCH_PORT=tcp://10.0.0.1:8000
        else:
            given.add(name)
    own = set(_names(command))
    if given <= own | _WITHOUT_OPTION:  # the usual case, which needs no other command declared
        return
    if "WEBHOOK_FILE" in own:
        own.add("WEBHOOK")
    known = {*_names(every_command()), *_WITHOUT_OPTION}
    for name in sorted(given - known):
        meant = _nearest(name, own, _MISSPELT)
        if meant and meant not in given:
            raise InputError(f"{PREFIX}{name} is not a setting; did you mean {PREFIX}{meant}?")
        meant = _nearest(name, known, _SIMILAR)
        hint = f"; did you mean {PREFIX}{meant}?" if meant else ""
        notice(f"{PREFIX}{name} is not a setting, and is ignored{hint}")


def _names(command: Any) -> Iterator[str]:
    yield from (each.envvar.removeprefix(PREFIX) for each in command.params if each.envvar)
    for subcommand in getattr(command, "commands", {}).values():
        yield from _names(subcommand)


def _nearest(name: str, known: set[str], likeness: float) -> str | None:
    """Compared without the prefix, which would make all names alike. No setting ends in _URL."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(name.upper().removesuffix("_URL"), known, 1, likeness)), None)
