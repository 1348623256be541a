"""`dohwatch rollout`: see, publish and take back the bundles of a cloud or an agent."""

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
    Path | None,
    Option(
        envvar="DOHWATCH_STATE",
        metavar="DIR",
        show_default="the agent's, ~/.local/state/dohwatch",
        help="The --state of the cloud, or of an edge or agent.",
    ),
]


@rollout.command()
def status(state: State = None) -> None:
    """List the bundle in force, and those that `back` would return to."""
    _show(_store(state))


@rollout.command()
def publish(
    model: Annotated[str, Argument(metavar="M", help="compact, paper or a bundle's folder.")],
    state: State = None,
    validation: Annotated[
        Path | None,
        Option(
            envvar="DOHWATCH_VALIDATION",
            metavar="FILE",
            show_default="flows from the lab",
            help="Labelled flows for the gate.",
        ),
    ] = None,
    force: Annotated[bool, Option("--force", help="Publish it even if the gate would refuse it.")] = False,
) -> None:
    """Put a bundle in force, unless it finds less DNS or fewer tunnels than those before it."""
    from dohwatch.evaluate.gate import objection_to_release
    from dohwatch.rollout.store import checked
    from dohwatch_models import bundle

    store, folder = _store(state), bundle.locate(model)
    if not force and (objection := objection_to_release(checked(folder), store.in_force(), validation)):
        raise InputError(f"the gate refuses {model}: {objection}. --force publishes it all the same")
    store.publish(folder)
    _show(store)


@rollout.command()
def back(state: State = None) -> None:
    """Return to the bundle before the one in force."""
    store = _store(state)
    store.roll_back()
    _show(store)


def _store(state: Path | None) -> "BundleStore":
    from dohwatch.rollout.store import FOLDER, BundleStore
    from dohwatch.runtime.state import existing_folder

    # A mistyped folder would take the release, and no service would ever see it.
    return BundleStore(existing_folder(state) / FOLDER)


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
