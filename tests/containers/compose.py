"""Docker's own Compose, talking to podman on a host that has no other network."""

import json
import os
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

from harness.processes import ROOT, Process
from tests.containers.podman import podman
from tests.deploy.network import Network

_SOCKET = Path("/run/podman.sock")


class Compose(ExitStack):
    def start(self):
        self.network = self.enter_context(Network())
        self.host = self.network.isolated()
        service = self.enter_context(
            Process(*self.host.enter, "podman", "system", "service", "--time=0", f"unix://{_SOCKET}")
        )
        service.until(_SOCKET.exists)
        self._stopping = threading.Event()
        checker = threading.Thread(target=self._check_health)
        checker.start()
        self.callback(checker.join)
        self.callback(self._stopping.set)
        self.callback(self.down)
        self.down()  # whatever a run that was cut short has left

    def __call__(self, *arguments, **variables):
        """Returns what it printed."""
        env = {"PATH": os.environ["PATH"], "DOCKER_HOST": f"unix://{_SOCKET}", "HOME": "/run", **variables}
        done = subprocess.run(
            ["docker-compose", *arguments], cwd=ROOT, env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, (done.stdout + done.stderr)[-2000:] + self._states()
        return done.stdout

    def down(self):
        self("--profile=*", "down", "--volumes", "--timeout=2")

    def inspect(self, service):
        return json.loads(podman("inspect", f"dohwatch-{service}-1"))[0]

    def address(self, service):
        return self.inspect(service)["NetworkSettings"]["Networks"]["dohwatch_default"]["IPAddress"]

    def volume(self, name):
        return Path(podman("volume", "inspect", "--format={{.Mountpoint}}", f"dohwatch_{name}").strip())

    def _states(self):
        names = podman("ps", "--all", "--format={{.Names}}").split()
        health = "--format={{.Name}} {{.State.Status}} {{.State.Health}}"
        return "".join(podman("inspect", health, name) + podman("logs", "--tail=8", name) for name in names)

    def _check_health(self):
        """podman leaves this to systemd's timers, and the sandbox has none."""
        while not self._stopping.wait(3):
            for name in podman(
                "ps", "--quiet", "--filter=health=starting", "--filter=health=unhealthy"
            ).split():
                subprocess.run([*self.host.enter, "podman", "healthcheck", "run", name], capture_output=True)
