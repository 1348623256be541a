"""File systems for containers, without an engine.

By default each image is this machine's system and Python environment, laid out as services/Dockerfile lays
them out. To test what the Dockerfile really installs, first run its steps on a fresh Debian, as root:

    python -m tests.deploy.images /var/tmp/images [TORCH_INDEX=URL]
    DOHWATCH_IMAGES=/var/tmp/images pytest tests/deploy
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

from harness.processes import ROOT, SCRIPTS

PREFIX = "/opt/dohwatch"
PATH = f"{PREFIX}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
TARGETS = {"dohwatch": "serving", "dohwatch-training": "training", "dohwatch-loadtest": "loadtest"}
_SYSTEM = ("usr", "etc", "bin", "sbin", "lib", "lib64")


@dataclass(frozen=True)
class Image:
    trees: dict[str, Path]  # what is at each path
    entrypoint: list[str]
    own_folders: list[str]  # those that belong to the service's user


def stages():
    """Each stage of the Dockerfile, as its parent and its (instruction, argument) pairs."""
    text = re.sub(r"(?m)^#.*\n", "", (ROOT / "services/Dockerfile").read_text()).replace("\\\n", "")
    found = {}
    for block in text.split("FROM ")[1:]:
        heading, *lines = filter(None, block.splitlines())
        parent, name = heading.split(" AS ")
        found[name] = parent, [tuple(line.split(" ", 1)) for line in lines]
    return found


def rooted(root, trees, *, writable=(), sealed=False):
    """The start of a command that runs with `root` as /, and sees `trees` in it."""
    steps = [["mount", "--bind", root, root]]
    for path, source in sorted(trees.items()):
        target = root / path.lstrip("/")
        make = ["mkdir", "-p", target] if source.is_dir() else ["install", "-D", "/dev/null", target]
        steps += [f"test -e {shlex.quote(str(target))} || {_line(make)}", ["mount", "--bind", source, target]]
        steps += [["mount", "-o", "remount,bind,ro", target]] * (path not in writable)
    for shared in ("dev", "proc", "sys"):
        steps += [["mkdir", "-p", root / shared], ["mount", "--rbind", f"/{shared}", root / shared]]
    steps += [["mount", "-o", "remount,bind,ro", root]] * sealed
    script = "\n".join(["umask 022", *map(_line, steps), f'exec {_line(["chroot", root])} "$@"'])
    return ["unshare", "--mount", "--propagation=private", "sh", "-ec", script, "sh"]


def _line(words):
    return words if isinstance(words, str) else shlex.join(map(str, words))


def _trees(root, *more):
    return {f"/{name}": root / name for name in (*_SYSTEM, *more) if (root / name).exists()}


def images(folder):
    """By name. Redis and Prometheus are always this machine's."""
    found = stages()
    own_folders = re.search(r"for folder in (.*?);", str(found["python"]))[1].split()
    built = os.environ.get("DOHWATCH_IMAGES")
    stand_in = None if built else _stand_in(folder, found["serving"][1])
    system = _trees(Path("/"))
    return {"redis": Image(system, [], []), "prom/prometheus": Image(system, ["prometheus"], [])} | {
        name: Image(
            stand_in or _trees(Path(built, target), "opt"),
            json.loads(dict(found[target][1])["ENTRYPOINT"]),
            own_folders,
        )
        for name, target in TARGETS.items()
    }


def _stand_in(folder, last_steps):
    prefix = folder / "prefix"
    venv.create(prefix, symlinks=True)
    packages = next(prefix.glob("lib/*/site-packages"))
    (packages / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    for name in ("dohwatch", "locust"):
        script = Path(shutil.copy(SCRIPTS / name, prefix / "bin"))
        script.write_text(f"#!{PREFIX}/bin/python3\n" + script.read_text().partition("\n")[2])
    shutil.copy(ROOT / "loadtest/locustfile.py", prefix)
    subprocess.run([sys.executable, ROOT / "services/precompile.py"], check=True, stdout=subprocess.DEVNULL)
    with (prefix / "flows.jsonl").open("w") as flows:
        command = [SCRIPTS / "dohwatch", "flows", ROOT / "services/dohwatch/demo.pcap.gz"]
        subprocess.run(command, check=True, stdout=flows, stderr=subprocess.DEVNULL)

    python = {str(path): Path(path) for path in (sys.base_prefix, sys.prefix, ROOT)}
    trees = _trees(Path("/")) | python | {PREFIX: prefix}
    (folder / "root").mkdir()
    for command in (argument for instruction, argument in last_steps if instruction == "RUN"):
        inside = rooted(folder / "root", trees, writable=[PREFIX])
        subprocess.run([*inside, "env", f"PATH={PATH}", "sh", "-ec", command], check=True)
    return trees


def build(folder, arguments):
    """Leaves a folder for each stage. Those that are there already are kept."""

    def copy(source, target):
        subprocess.run(["cp", "-aT", source, target], check=True)

    context = folder / "context"
    shutil.rmtree(context, ignore_errors=True)
    for kept in re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()):
        (context / kept).parent.mkdir(parents=True, exist_ok=True)
        copy(ROOT / kept, context / kept)
    for cache in list(context.rglob("__pycache__")):
        shutil.rmtree(cache)
    # pip inside must reach the index as pip outside does.
    inherited = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    borrowed = [value for value in inherited.values() if value.startswith("/")]
    settings = {}
    for name, (parent, steps) in stages().items():
        root, env = folder / name, dict(settings.get(parent, inherited))
        settings[name], done = env, root.exists()
        if not done and parent in settings:
            copy(folder / parent, root)
        elif not done:
            suite = parent.removeprefix("debian:").removesuffix("-slim")
            subprocess.run(["debootstrap", "--variant=minbase", suite, root], check=True)
            shutil.copy("/etc/hosts", root / "etc")
        for instruction, argument in steps:
            if instruction in ("ENV", "ARG"):
                variable, _, value = argument.partition("=")
                env[variable] = arguments.get(variable, value)
            elif instruction == "COPY" and not done:
                *stage, source, target = argument.removeprefix("--from=").split()
                copy((folder / stage[0] if stage else context) / source.lstrip("/"), root / target[1:])
            elif instruction == "RUN" and not done:
                inside = rooted(root, {path: Path(path) for path in borrowed if "pip " in argument})
                subprocess.run([*inside, "sh", "-c", argument], env=env | {"PATH": PATH}, check=True)


if __name__ == "__main__":
    build(Path(sys.argv[1]).resolve(), dict(argument.split("=", 1) for argument in sys.argv[2:]))
