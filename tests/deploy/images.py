"""File systems for containers, without an engine.

Each image is this machine's system and Python environment, laid out as services/Dockerfile lays them out.
tests/containers builds and runs the real ones.
"""

import json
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


def _system():
    return {str(path): path for name in _SYSTEM if (path := Path("/", name)).exists()}


def images(folder):
    """By name."""
    found = stages()
    own_folders = re.search(r"for folder in (.*?);", str(found["python"]))[1].split()
    stand_in = _stand_in(folder, found["serving"][1])
    system = _system()
    return {"redis": Image(system, [], []), "prom/prometheus": Image(system, ["prometheus"], [])} | {
        name: Image(stand_in, json.loads(dict(found[target][1])["ENTRYPOINT"]), own_folders)
        for name, target in TARGETS.items()
    }


def _stand_in(folder, last_steps):
    prefix = folder / "prefix"
    venv.create(prefix, symlinks=True)
    packages = next(prefix.glob("lib/*/site-packages"))
    (packages / "checkout.pth").write_text("\n".join(each for each in sys.path if ROOT in Path(each).parents))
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
    trees = _system() | python | {PREFIX: prefix}
    (folder / "root").mkdir()
    for command in (argument for instruction, argument in last_steps if instruction == "RUN"):
        inside = rooted(folder / "root", trees, writable=[PREFIX])
        subprocess.run([*inside, "env", f"PATH={PATH}", "sh", "-ec", command], check=True)
    return trees
