import os
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from dohwatch.runtime.security.issuing import issue
from harness.processes import Process, dohwatch, free_port
from tests.services.agent.helpers import accepts
from tests.services.runtime.security.helpers import local, metrics_url


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("credentials")
    issue(folder, terminals=["other"])
    return folder


@pytest.fixture(scope="session")
def foreign(tmp_path_factory):
    """The same roles, under another authority."""
    folder = tmp_path_factory.mktemp("foreign")
    issue(folder)
    return folder


@pytest.fixture(scope="module")
def site(root, tmp_path_factory):
    """Redis, a cloud, an edge and an agent, protected as they are on a network."""
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    state, redis_port = tmp_path_factory.mktemp("state"), free_port()
    redis = "--redis", f"rediss://127.0.0.1:{redis_port}"
    tls = "--tls-cert-file", root / "redis/tls.crt", "--tls-key-file", root / "redis/tls.key"
    server = "--bind", "127.0.0.1", "--port", 0, "--tls-port", redis_port, "--tls-auth-clients", "no"
    # Capturing needs root. The filter names a port that nothing uses.
    watch = ("--interface", "lo", "--filter", f"udp port {free_port()}", "--resolvers", state / "names")
    (state / "names").write_text("private.example\n")
    with ExitStack() as stack:

        def start(service, *options):
            common = "--host", "0.0.0.0", "--port", 0, "--credentials", root, "--log-format", "json"
            return stack.enter_context(dohwatch(service, *common, "--state", state / service, *options))

        store = stack.enter_context(Process("redis-server", root / "redis/redis.conf", *server, *tls))
        store.until(lambda: accepts(redis_port))
        cloud = start("cloud", "--metrics-port", 0)
        agent = start("agent", *redis, "--policy", "edge", "--take-bundles", *(() if os.geteuid() else watch))
        edge = start(
            "edge", *redis, "--metrics-port", 0, "--advertise", "127.0.0.1", "--cloud", local(cloud.address)
        )
        url, _ = local(agent.address), edge.address
        agent.until(lambda: "is connected" in agent.log)
        yield SimpleNamespace(
            agent=agent,
            edge=edge,
            cloud=cloud,
            redis_port=redis_port,
            url=url,
            urls={"agent": url, "edge": metrics_url(edge), "cloud": metrics_url(cloud)},
        )
