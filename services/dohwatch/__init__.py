"""dohwatch finds encrypted DNS in network traffic and tells ordinary use from tunnels.

`scan`, `flows` and `classify` do what the commands of those names do, and give a `Table`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import dohwatch_models  # noqa: F401  turns onnxruntime's telemetry off before anything can import it

if TYPE_CHECKING:
    from dohwatch.api.calls import classify, flows, scan
    from dohwatch.api.table import Table
    from dohwatch.detect.result import Connection, Result
    from dohwatch_common.errors import InputError
    from dohwatch_flows.flow import Flow

    __version__: str

__all__ = ["Connection", "Flow", "InputError", "Result", "Table", "classify", "flows", "scan"]

# Imported on first use, since the command line starts here too and `--help` needs none of them.
_HOMES = {
    **dict.fromkeys(["classify", "flows", "scan"], "dohwatch.api.calls"),
    **dict.fromkeys(["Connection", "Result"], "dohwatch.detect.result"),
    "Table": "dohwatch.api.table",
    "InputError": "dohwatch_common.errors",
    "Flow": "dohwatch_flows.flow",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name):
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _HOMES:
            raise AttributeError(f"module 'dohwatch' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, *globals()]
