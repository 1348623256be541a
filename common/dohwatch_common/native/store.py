"""Object files on disk: built by a child process, and used for as long as their sources are unchanged."""

import json
import marshal
import os
import stat
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from zlib import crc32

# Part of each file's name, so that a release with another layout never opens this one's files.
FORMAT_VERSION = 1
BUILDER = "dohwatch_common.native.build"


def saved(module: str) -> bytes | None:
    """The module's object code, if it is on disk, whole, and built from today's sources."""
    for path in _places(module):
        with suppress(OSError, ValueError, KeyError, TypeError, ImportError):
            packed = path.read_bytes()
            header, code = _split(packed)
            if packed == pack(checksums(json.loads(header)["sources"]), code):
                return code
    return None


def build(modules: Sequence[str]) -> dict[str, bytes]:
    """Compile the first module beside the others, and keep the results wherever there is a writable place.

    More children would gain little, since the first is the slowest, and each takes 200 MB.
    """
    if not modules:
        return {}
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as threads:
        shares = threads.map(_compile, filter(None, (modules[:1], modules[1:])))
        return {module: _keep(module, packed) for share in shares for module, packed in share.items()}


def checksums(modules: Iterable[str]) -> dict[str, int]:
    return {module: crc32(_source(module).read_bytes()) for module in modules}


def pack(sources: dict[str, int], code: bytes) -> bytes:
    return json.dumps({"sources": sources, "code": crc32(code)}).encode() + b"\n" + code


def _compile(modules: Sequence[str]) -> dict[str, bytes]:
    import subprocess

    settings = {"NUMBA_DISABLE_JIT": "0", "NUMBA_BOUNDSCHECK": "1"}
    child = subprocess.run(
        [sys.executable, "-P", "-m", BUILDER, *modules],
        env=os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if child.returncode:
        raise RuntimeError(
            f"could not compile {', '.join(modules)}:\n{child.stderr.decode(errors='replace')}"
        )
    return dict(marshal.loads(child.stdout))


def _keep(module: str, packed: bytes) -> bytes:
    """Returns the object code."""
    import tempfile

    for path in _places(module, create=True):
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                draft = Path(folder, path.name)
                draft.write_bytes(packed)
                draft.chmod(0o644)
                draft.replace(path)
            break
    else:
        import logging

        logging.getLogger("dohwatch").warning(
            "%s will be compiled again at each start; set XDG_CACHE_HOME to a folder of this user's own",
            module,
        )
    return _split(packed)[1]


def _places(module: str, *, create: bool = False) -> Iterator[Path]:
    """Beside the module's bytecode, or else in a cache that no other user can write, since this is code."""
    package = _source(module).parent
    name = f"{module}.{sysconfig.get_platform()}.v{FORMAT_VERSION}.kernels"
    yield package / "__pycache__" / name
    for cache in _caches():
        folder = Path(os.path.realpath(cache / f"{crc32(bytes(package)):08x}"))
        if _is_private(folder, create=create):
            yield folder / name


def _caches() -> Iterator[Path]:
    if from_systemd := os.environ.get("CACHE_DIRECTORY"):
        yield Path(from_systemd.partition(":")[0])
    if base := os.environ.get("XDG_CACHE_HOME"):
        yield Path(base, "dohwatch")
    else:
        with suppress(OSError, RuntimeError):  # a service's user may have no home
            if Path.home().is_dir():
                yield Path.home() / ".cache/dohwatch"
    for temporary in filter(None, (os.environ.get("TMPDIR"), "/var/tmp", "/tmp")):
        yield Path(temporary, f"dohwatch-cache-{os.geteuid()}")


def _is_private(folder: Path, *, create: bool) -> bool:
    """Whether only this user and root can change it. Going from the top, no checked part can be swapped."""
    for part in (*reversed(folder.parents), folder):
        try:
            if create and not part.exists():
                part.mkdir(0o700, exist_ok=True)
            status = part.lstat()
        except OSError:
            return False
        # In a sticky folder such as /tmp, others can add entries but cannot replace ours.
        sticky_above = status.st_mode & stat.S_ISVTX and part not in (folder, folder.parent)
        shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not sticky_above
        if shared or status.st_uid not in (0, os.geteuid()):
            return False
    return True


def _source(module: str) -> Path:
    """Without importing it, since the builder's own modules would bring numba in."""
    spec = find_spec(module)
    return Path((spec and spec.origin) or "")


def _split(packed: bytes) -> tuple[bytes, bytes]:
    header, _, code = packed.partition(b"\n")
    return header, code
