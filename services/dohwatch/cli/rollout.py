"""`dohwatch rollout`: see, publish and take back the bundles that a cloud hands out."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch.rollout.store import BundleStore

rollout = Typer(
    help="See, publish and take back the bundles that reach edges and agents.", no_args_is_help=True
)

State = Annotated[
    Path,
    Option(envvar="DOHWATCH_STATE", metavar="DIR", help="The --state of the cloud, or of an edge or agent."),
]


@rollout.command()
def status(state: State) -> None:
    """List the bundle in force, and those that `back` would return to."""
    _show(_store(state))


@rollout.command()
def publish(
    model: Annotated[str, Argument(metavar="M", help="compact, paper or a bundle's folder.")], state: State
) -> None:
    """Put a bundle in force. It must load and run, but skips the cloud's validation gate."""
    from dohwatch_models import bundle

    store = _store(state)
    store.publish(bundle.locate(model))
    _show(store)


@rollout.command()
def back(state: State) -> None:
    """Return to the bundle before the one in force."""
    store = _store(state)
    store.roll_back()
    _show(store)


def _store(state: Path) -> "BundleStore":
    from dohwatch.rollout.store import FOLDER, BundleStore

    # A mistyped folder would take the release, and no service would ever see it.
    if not state.is_dir():
        raise InputError(f"--state {state} is not a folder")
    return BundleStore(state / FOLDER)


def _show(store: "BundleStore") -> None:
    from dohwatch_models import manifest

    index = store.index
    if not index.history:
        print("nothing has been released")
        return
    made = datetime.fromtimestamp(index.serial / 1000, UTC)
    print(f"release {index.serial}, made {made:%Y-%m-%d %H:%M:%S} UTC")
    for steps, digest in enumerate(reversed(index.history)):
        try:
            found, _ = manifest.read(store.folder / digest)
            bundle = f"{found.hash}  {found.name!r}"
        except InputError:
            bundle = "damaged"
        print(f"{f'back {steps}' if steps else 'in force':8}  {bundle}")
