"""docker-compose.yml, as Compose itself reads it, with its services run as containers."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import pytest

from harness.processes import ROOT
from tests.deploy.containers import Container, request, status_of
from tests.deploy.images import TARGETS
from tests.deploy.use import NET_RAW, NOTHING, Caller, finding_on


class Project:
    def __init__(self, engine, network, **variables):
        if not shutil.which("docker-compose"):
            pytest.skip("needs docker-compose on PATH (conda-forge has it)")
        command = ["docker-compose", "--profile=*", "config", "--format=json"]
        env = {"PATH": os.environ["PATH"], **variables}
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr) == (0, "")
        self.services = json.loads(done.stdout)["services"]
        self.volumes = {}
        modes = {"none": network.isolated(), "host": network.host()}
        self.hosts = {
            name: modes.get(service.get("network_mode")) or network.host()
            for name, service in self.services.items()
        }
        self._engine = engine
        self.container = cache(self._container)

    def start(self, name):
        return self._engine.start(self.container(name))

    def until_healthy(self, name, process):
        kind, *command = (word.replace("$$", "$") for word in self.services[name]["healthcheck"]["test"])

        def healthy():
            with suppress(AssertionError):
                self._engine.run(self.container(name), ["sh", "-c"] * (kind == "CMD-SHELL") + command)
                return True

        process.until(lambda: self.hosts[name].run("ss", "-Hltn") and healthy())

    def _names(self):
        """Compose names only what is on its own network."""
        return [
            (self.hosts[name].address, alias)
            for name, service in self.services.items()
            for network in service.get("networks", {}).values()
            for alias in [name, *(network or {}).get("aliases", [])]
        ]

    def _container(self, name):
        service = self.services[name]
        built = {target: image for image, target in TARGETS.items()}
        image = self._engine.image(
            built[service["build"]["target"]] if "build" in service else service["image"]
        )
        user, group = map(int, service["user"].split(":"))
        assert service["cap_drop"] == ["ALL"]
        mounts = {each.partition(":")[0]: self._engine.new_folder(0o1777) for each in service["tmpfs"]}
        writable = list(mounts)
        for volume in service.get("volumes", []):
            if volume["type"] == "bind":
                self.volumes[volume["source"]] = Path(volume["source"])
            elif volume["source"] not in self.volumes:  # a new one takes the owner of what it covers
                owner = user if volume["target"] in image.own_folders else 0
                self.volumes[volume["source"]] = self._engine.new_folder(owner=owner)
            mounts[volume["target"]] = self.volumes[volume["source"]]
            writable += [volume["target"]] * (not volume.get("read_only"))
        return Container(
            image=image,
            command=(service["entrypoint"] or image.entrypoint) + (service["command"] or []),
            env=service.get("environment", {}),
            host=self.hosts[name],
            names=self._names(),
            user=user,
            group=group,
            capabilities=service.get("cap_add", []),
            no_new_privileges="no-new-privileges:true" in service.get("security_opt", []),
            read_only=service["read_only"],
            mounts=mounts,
            writable=writable,
        )


def scraped(project):
    reply = request(project.hosts["prometheus"], "http://localhost:9090/api/v1/targets")
    targets = reply.json()["data"]["activeTargets"] if reply else []
    return {each["labels"]["instance"].partition(":")[0] for each in targets if each["health"] == "up"}


def test_the_services_make_their_credentials_and_classify_through_an_edge(engine, network):
    project = Project(engine, network, LOCUST_RUN_TIME="2s")
    engine.run(project.container("credentials"))
    usual = {name for name, service in project.services.items() if "profiles" not in service}
    assert usual == {"credentials", "agent", "edge-1", "edge-2", "redis", "cloud"}
    running = {name: project.start(name) for name in usual - {"credentials"} | {"watch"}}
    for name, process in running.items():
        project.until_healthy(name, process)
        status = status_of(process)
        assert (status["Uid"], status["CapBnd"]) == (["10001"] * 4, [NET_RAW if name == "watch" else NOTHING])

    caller = Caller(project.hosts["agent"], project.volumes["client"], "https://localhost:8000")
    caller.classify_through_an_edge(project.hosts[edge].address for edge in ("edge-1", "edge-2"))
    assert request(caller.host, f"{caller.url}/findings") is None  # without the key
    assert "up to date" in engine.run(project.container("credentials"))  # as each later `up` runs it

    assert project.hosts["watch"].run("ss", "-Hltn").split()[3::5] == ["127.0.0.1:8001"]

    if shutil.which("prometheus") and shutil.which("socat"):
        for relay in ("watch-relay-in", "watch-relay-out"):
            project.start(relay)
        project.start("prometheus").until(lambda: scraped(project) == running.keys() - {"redis"})

    trainer, load = project.start("trainer"), project.start("locust")
    load.popen.wait(120)
    caller.assert_answered_locust(load.log)
    trainer.until(partial(project.hosts["trainer"].run, "ss", "-Htn", "state", "established"))
    for process in (trainer, *running.values()):
        assert "Traceback" not in process.log
        process.popen.terminate()
        assert process.popen.wait(60) == 0, process.log


def test_the_watch_profile_captures_without_root_and_keeps_its_findings(engine, network):
    lists = engine.new_folder()
    (lists / "allow.csv").write_text("client,server\n")
    (lists / "resolvers.txt").write_text("dot.example\n")
    project = Project(engine, network, DOHWATCH_LISTS=str(lists))
    engine.run(project.container("credentials"))
    feed = network.mirror(project.hosts["watch"], "eth1")
    caller = Caller(project.hosts["watch"], project.volumes["client"], "https://localhost:8001")
    watch = project.start("watch")
    assert watch.address
    assert status_of(watch)["CapEff"] == [NET_RAW]
    finding_on(feed, caller)
    assert request(caller.host, f"{caller.url}/findings") is None  # without the key
    watch.popen.terminate()
    assert watch.popen.wait(60) == 0

    assert project.start("watch").address
    findings = caller.ask("/findings")["findings"]
    assert [(finding["sni"], finding["listed"]) for finding in findings] == [("dot.example", True)]
