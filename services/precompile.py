"""Compiles every kernel into the installed packages, for a read-only image or before the tests."""

import importlib
from pathlib import Path

import dohwatch_flows
import dohwatch_models
from dohwatch_common.native import kernel, prepare


def main() -> None:
    for package in (dohwatch_flows, dohwatch_models):
        folder = Path(package.__path__[0])
        for source in sorted(folder.rglob("*.py")):
            path = source.relative_to(folder.parent).with_suffix("")
            if "\n@kernel\n" in source.read_text(encoding="utf-8"):
                module = importlib.import_module(".".join(path.parts))
                prepare(*(value for value in vars(module).values() if isinstance(value, kernel)))
                print("compiled", module.__name__)


if __name__ == "__main__":
    main()
