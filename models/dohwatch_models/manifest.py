"""A bundle's `manifest.json`: what the bundle holds, how it was made and how to tell that it is whole."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from dohwatch_common.errors import InputError

FORMAT = 1
FILE = "manifest.json"

Probability = Annotated[float, Meta(ge=0, le=1)]


class Thresholds(Struct, frozen=True):
    """Probabilities at or above which a flow is called DNS, and a DNS flow a tunnel."""

    dns: Probability = 0.5
    tunnel: Probability = 0.5


class Architecture(Struct, frozen=True):
    filters: int
    dilations: tuple[int, ...]  # one per residual block
    readout: int  # f_edge is the mean of every so-many-th step, counted back from the last
    k: int = 1  # blocks that run on the agent
    cut_channels: int = 8
    cut_levels: int = 15  # odd, so that zero is one of them
    components: int = 16  # that PCA keeps
    hidden: int = 96  # width of `fuse`
    dropout: float = 0.0
    int8: bool = False
    trees: int = 0  # boosted beside `fuse`, for each of the two decisions


class Manifest(Struct, kw_only=True, omit_defaults=True):
    format: int
    kind: Literal["records", "columns"]  # a split TCN on record sizes, or a model of DoHLyzer columns
    name: str
    features: int  # version of the features that the graphs read
    thresholds: Thresholds
    # Logits and thresholds suppose the balanced classes of training. Added to the DNS logit, this gives the
    # log-odds on a real network. Only the reported `p_dns` uses it, so it never changes a verdict.
    prior_shift: Annotated[float, Meta(ge=-20, le=20)] = 0.0
    architecture: Architecture | None = None
    columns: list[str] = []
    sources: list[str] = []
    training: dict[str, Any] = {}  # settings and held-out figures, for people to read
    files: dict[str, str] = {}  # SHA-256 by file name

    @property
    def hash(self) -> str:
        """Names the files' contents, so editing a threshold does not part an agent from its edges."""
        return hashlib.sha256(msgspec.json.encode(self.files, order="sorted")).hexdigest()[:32]


class _Versioned(Struct):
    format: int


def read(folder: Path) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest in `folder` and the verified contents of the files that it lists."""
    try:
        text = (folder / FILE).read_bytes()
        if (found := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
            raise InputError(f"{folder} is a bundle of format {found}; this dohwatch reads format {FORMAT}")
        manifest = msgspec.json.decode(text, type=Manifest)
        contents = {name: (folder / Path(name).name).read_bytes() for name in manifest.files}
    except OSError as error:
        raise InputError(
            f"{folder} is not a whole model bundle: {error.filename}: {error.strerror}"
        ) from None
    except msgspec.DecodeError as error:
        raise InputError(f"{folder / FILE} is damaged: {error}") from None
    for name, content in contents.items():
        if hashlib.sha256(content).hexdigest() != manifest.files[name]:
            raise InputError(f"{folder / name} is damaged: it does not match the hash in {FILE}")
    return manifest, contents


def check_target(folder: Path) -> None:
    """Refuse, before any work is done, a place where a bundle would land on something else, or not at all."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if nearest != folder and not nearest.is_dir():
        raise InputError(f"{folder} cannot be made: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{folder} cannot be written: no permission to write in {nearest}")
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    try:
        msgspec.json.decode((folder / FILE).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError):
        raise InputError(f"{folder} exists and is neither an empty folder nor a bundle") from None


def write(folder: Path, manifest: Manifest, contents: Mapping[str, bytes]) -> None:
    """Store a bundle, with the hashes of `contents` in its manifest."""
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    text = msgspec.json.format(msgspec.json.encode(msgspec.structs.replace(manifest, files=hashes))) + b"\n"
    files = {**contents, FILE: text}
    folder.mkdir(parents=True, exist_ok=True)
    # Write everything before replacing anything: a full disk must not cost the bundle that was here.
    for name, content in files.items():
        (folder / f"{name}.new").write_bytes(content)
    for name in files:
        (folder / f"{name}.new").replace(folder / name)
