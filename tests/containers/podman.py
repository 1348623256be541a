"""Builds the images with podman, and serves Docker's API for Compose. Storage is the sandbox's /var/lib."""

import os
import subprocess
from pathlib import Path

from harness.processes import ROOT, Process
from tests.deploy.images import TARGETS
from tests.deploy.network import Network

BASE = "docker.io/library/debian:bookworm-slim"
REDIS, PAUSE = "docker.io/library/redis:7.2-alpine", "localhost/pause:1"
# So that no registry is needed, Debian's packages stand in for other people's images.
STAND_INS = {  # the package, and the entry point
    REDIS: ("redis-server", "[]"),
    "docker.io/prom/prometheus:v3.5.0": ("prometheus", '["prometheus"]'),
    PAUSE: ("coreutils", '["sleep", "infinity"]'),
}
_SETTINGS = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_backend = "netavark"
network_config_dir = "/run/networks"
"""


def configure():
    Path("/run/containers.conf").write_text(_SETTINGS)
    Path("/run/storage.conf").write_text(
        '[storage]\ndriver = "overlay"\ngraphroot = "/var/lib/containers/storage"\nrunroot = "/run/storage"\n'
    )
    Path("/var/lib/scratch").mkdir(exist_ok=True)
    os.environ.update(CONTAINERS_CONF="/run/containers.conf", CONTAINERS_STORAGE_CONF="/run/storage.conf")


def podman(*arguments, stdin=None):
    env = os.environ | {"TMPDIR": "/var/lib/scratch"}  # where builds keep their caches
    done = subprocess.run(
        ["podman", *arguments],
        input=stdin,
        cwd=ROOT,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:]
    return done.stdout


def build_all():
    if not podman("images", "--quiet", BASE):
        _import_debian()
    with Network() as network:
        # User-mode networking lets a build fetch packages with no route or firewall rule on this machine.
        host = network.isolated()
        link = network.enter_context(
            Process("slirp4netns", "--configure", "--mtu=65520", "--disable-host-loopback", host.pid, "tap0")
        )
        link.until(lambda: host.run("ip", "route", "show", "default"))
        _build(
            ["build", "--layers", "--pull=never", f"--network=ns:/proc/{host.pid}/ns/net", "--dns=10.0.2.3"]
        )


def _build(build):
    for name, (package, entrypoint) in STAND_INS.items():
        steps = f"RUN apt-get update && apt-get install -y --no-install-recommends {package}"
        podman(*build, "--tag", name, "-", stdin=f"FROM {BASE}\n{steps}\nENTRYPOINT {entrypoint}\n")
    build += [*_pip_settings(), *(f"--build-arg={name}" for name in os.environ.keys() & {"TORCH_INDEX"})]
    for name, target in TARGETS.items():
        podman(*build, "--file=services/Dockerfile", f"--target={target}", f"--tag={local(name)}", ".")
    podman("tag", local("dohwatch-loadtest"), local("dohwatch-stress"))


def local(name):
    """Where Docker and containerd look for an image whose name has no registry."""
    return f"docker.io/library/{name}"


def _import_debian():
    root = Path("/var/lib/scratch/debian")
    if not (root / "etc/debian_version").exists() or (root / "debootstrap").exists():
        subprocess.run(["debootstrap", "--variant=minbase", "bookworm", root], check=True)
    (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")  # as in Debian's own image
    (root / "usr/sbin/policy-rc.d").chmod(0o755)
    excluded = [f"--exclude=./{each}/*" for each in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc")]
    subprocess.run(["tar", "-C", root, "-cf", f"{root}.tar", *excluded, "."], check=True)
    path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    podman("import", "--change", path, f"{root}.tar", BASE)
    Path(f"{root}.tar").unlink()


def _pip_settings():
    """Lends a build this environment's PIP_ variables and the files that they name. No image keeps them."""
    given = {name[4:].lower(): value for name, value in os.environ.items() if name.startswith("PIP_")}
    # Not at their own paths, where a package may want to install a file.
    for name, value in given.items():
        if value.startswith("/"):
            given[name] = f"/run/pip/{name}"
            yield f"--volume={value}:{given[name]}:ro"
    lines = ["[global]", *(f"{name} = {value}" for name, value in given.items())]
    Path("/run/pip.conf").write_text("\n".join(lines))
    yield "--volume=/run/pip.conf:/etc/pip.conf:ro"
