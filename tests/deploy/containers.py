"""Runs a container as an engine would: its own files and network, its user, and only its capabilities."""

import os
import ssl
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp

import httpx

from harness.processes import Process
from tests.deploy.images import PATH, Image, rooted
from tests.deploy.network import Host


@dataclass(frozen=True, kw_only=True)
class Container:
    image: Image
    command: list[str]
    env: dict[str, str]
    host: Host
    names: list[tuple[str, str]]  # what resolves inside it: (address, name)
    user: int
    group: int
    more_groups: list[int] = field(default_factory=list)
    capabilities: list[str]
    no_new_privileges: bool
    read_only: bool
    mounts: dict[str, Path]
    writable: list[str]


class Engine(ExitStack):
    def __init__(self, folder, images):
        super().__init__()
        self._folder = folder
        self._images = images

    def image(self, reference):
        return self._images[reference.partition(":")[0]]

    def new_folder(self, mode=0o755, owner=0, group=0):
        folder = Path(mkdtemp(dir=self._folder))
        os.chown(folder, owner, group)
        folder.chmod(mode)
        return folder

    def start(self, container):
        return self.enter_context(Process(*self._command(container)))

    def run(self, container, command=None):
        """To its end; with a command, as `exec` would in a running one."""
        command = self._command(replace(container, command=command or container.command))
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=180)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def _command(self, container):
        root, hosts = self.new_folder(), self.new_folder() / "hosts"
        names = [("127.0.0.1", "localhost"), (container.host.address, "container"), *container.names]
        hosts.write_text("".join(f"{address} {name}\n" for address, name in names))
        for folder in container.image.own_folders:
            (root / folder[1:]).mkdir(parents=True)
            os.chown(root / folder[1:], container.user, container.group)
        trees = container.image.trees | container.mounts | {"/etc/hosts": hosts}
        granted = "".join(f",+{name.lower()}" for name in container.capabilities)
        groups = ",".join(map(str, [container.group, *container.more_groups]))
        return [
            *container.host.enter,
            *("unshare", "--uts", "sh", "-ec", 'hostname container; exec "$@"', "sh"),
            *rooted(root, trees, writable=container.writable, sealed=container.read_only),
            *("setpriv", f"--reuid={container.user}", f"--regid={container.group}", f"--groups={groups}"),
            *("--inh-caps=-all", f"--bounding-set=-all{granted}"),
            *["--no-new-privs"] * container.no_new_privileges,
            # This first exec drops what the user still holds, as the strictest engines do.
            *("env", "-i", f"PATH={PATH}", *(f"{name}={value}" for name, value in container.env.items())),
            *container.command,
        ]


def request(host, url, credentials=None, **options):
    """From that host. With a client's credentials it sends the key and checks the certificate."""
    trust, headers = False, {}
    if credentials:
        trust = ssl.create_default_context(cafile=credentials / "ca.crt")
        headers = {"Authorization": f"Bearer {(credentials / 'api-key').read_text()}"}
    with host.entered(), httpx.Client(verify=trust, headers=headers, trust_env=False, timeout=60) as client:
        try:
            reply = client.request("POST" if options else "GET", url, **options)
        except httpx.ConnectError:
            return None
    return reply if reply.is_success else None


def status_of(process):
    lines = Path(f"/proc/{process.popen.pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
