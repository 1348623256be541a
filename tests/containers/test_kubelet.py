"""k8s/, applied as docs/deployment.md says to a cluster of three real nodes."""

import os
import shutil
import socket
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.processes import Process, wait_for
from tests.containers.nodes import FOLDER, Node, pod_range
from tests.containers.podman import REDIS
from tests.deploy.cluster import NAMESPACE, Cluster
from tests.deploy.kubelet import app_of
from tests.deploy.network import Host, Network
from tests.deploy.use import Caller
from tests.flows.live.wiring import play
from tests.flows.traffic import tls_connection
from tests.services.command import run

TERMINAL = "watched-1"
NODES = {  # role and images. An edge reserves a core, so each gets a node
    TERMINAL: ("terminal", ["dohwatch", REDIS, "dohwatch-training", "dohwatch-loadtest"]),
    "edge-1": ("edge", ["dohwatch"]),
    "edge-2": ("edge", ["dohwatch"]),
}
PATIENCE_S = 420


@pytest.fixture(scope="module")
def site():
    if missing := [program for program in ("kubelet", "kube-proxy", "coredns") if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)} on PATH (conda-forge has them)")
    if "SANDBOX_HAS_OWN_CGROUPS" not in os.environ:
        pytest.skip("the sandbox can keep a kubelet to cgroups of its own only under cgroup v1")
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    with ExitStack() as stack:
        network = stack.enter_context(Network())
        control = network.host()
        cluster = stack.enter_context(Cluster(FOLDER, control))
        cluster.start()
        zone = f"kubernetes cluster.local {{\nkubeconfig {FOLDER}/config test\n}}"
        (FOLDER / "Corefile").write_text(f". {{\n{zone}\ntemplate ANY ANY example {{\nrcode NXDOMAIN\n}}\n}}")
        stack.enter_context(Process(*control.enter, "coredns", "-conf", FOLDER / "Corefile"))
        nodes = {name: stack.enter_context(Node(name, network.host())) for name in NODES}
        for name, node in nodes.items():
            others = [other.host for other in nodes.values() if other is not node]
            routes = (f"route add {pod_range(other)} via {other.address}" for other in others)
            node.host.ip(f"route add default via {control.address}", *routes)
            node.start(cluster, *NODES[name], dns=control.address)
        for name, node in nodes.items():
            node.kubelet.until(lambda name=name: name in cluster.get("nodes"))
        cluster.kubectl("taint", "node", "edge-1", "edge-2", "dohwatch/role=edge:NoSchedule")
        place = {"key": "kubernetes.io/hostname", "operator": "In", "values": [TERMINAL]}
        disk = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": "/var/lib/disk"},
        }
        disk["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [place]}]}}
        cluster.create("PersistentVolume", "disk", spec=disk)
        yield SimpleNamespace(cluster=cluster, nodes=nodes, outside=control)
        print(cluster.kubectl("-n", NAMESPACE, "get", "pods,events"))
        cluster.kubectl("-n", NAMESPACE, "delete", "daemonset,deployment,statefulset,job,pod", "--all")


def kubectl(site, *arguments, **options):
    return site.cluster.kubectl("-n", NAMESPACE, *arguments, **options)


def pods_of(site, app):
    return [pod for pod in site.cluster.get("pods").values() if app_of(pod) == app]


def edge_addresses(site):
    return [
        pod["status"]["podIP"] for pod in pods_of(site, "edge") if "deletionTimestamp" not in pod["metadata"]
    ]


def give_credentials(site, folder, *options):
    made = run("credentials", folder, "--terminal", TERMINAL, "--host", "agent", "--kubernetes", *options)
    print(kubectl(site, "apply", "--server-side", "-f-", stdin=made.stdout))
    kubectl(
        site, "wait", "--for=condition=Complete", f"--timeout={PATIENCE_S}s", "job", "-l", "app=credentials"
    )


@pytest.fixture(scope="module")
def agent(site, tmp_path_factory):
    """The node is labelled for training, and its pods are started, before it has any credentials."""
    site.cluster.kubectl("label", "node", TERMINAL, "dohwatch/training=true")
    site.cluster.kubectl("apply", "-k", "k8s")

    def waiting():
        pods = pods_of(site, "agent") + pods_of(site, "trainer")
        first = [pod["status"].get("initContainerStatuses", [{}])[0] for pod in pods]
        return len(pods) == 2 and all("running" in each.get("state", {}) for each in first)

    wait_for(waiting, "the pods to wait for credentials", PATIENCE_S)
    assert f"--terminal {TERMINAL}" in kubectl(site, "logs", "daemonset/agent", "-c", "await-credentials")
    credentials = tmp_path_factory.mktemp("credentials")
    give_credentials(site, credentials)
    wait_for(lambda: len(pods_of(site, "edge")) == 2, "the autoscaler's minimum")
    kubectl(
        site, "wait", "--for=condition=Ready", f"--timeout={PATIENCE_S}s", "pods", "-l", "app!=credentials"
    )
    return Caller(site.nodes[TERMINAL].host, credentials / "terminals" / TERMINAL)


def test_the_pods_run_and_classify_through_an_edge(site, agent):
    agent.classify_through_an_edge(edge_addresses(site))
    wait_for(lambda: "ready on" in kubectl(site, "logs", "daemonset/trainer", "-c", "trainer"), "the trainer")
    print(kubectl(site, "get", "pods"), agent.ask("/readyz"))
    assert not (site.nodes["edge-1"].folder / "lib/dohwatch-credentials").exists()


def test_a_pods_connection_that_the_node_translates_is_counted_once(site, agent):
    (pod,) = pods_of(site, "redis")
    pid = next(
        int(path.parent.name)
        for path in Path("/proc").glob("[0-9]*/cgroup")
        if pod["metadata"]["uid"] in path.read_text()
    )
    with Host(pid, pod["status"]["podIP"]).entered():
        client = socket.socket()
    with site.outside.entered(), socket.create_server((site.outside.address, 853)) as server, client:
        client.connect(server.getsockname())
        assert play(tls_connection([80, -120] * 5, sni="dot.example"), client, server) == agent.host.address
    findings = wait_for(lambda: agent.ask("/findings")["findings"], "a finding")
    assert [(each["sni"], each["client_ip"], each["connections"]) for each in findings] == [
        ("dot.example", pod["status"]["podIP"], 1)
    ]


def test_the_clients_key_opens_classify_behind_the_service_and_no_findings(site, agent):
    site.cluster.kubectl("apply", "-k", "k8s/locust")
    kubectl(site, "wait", "--for=condition=Complete", f"--timeout={PATIENCE_S}s", "job/locust")
    log = kubectl(site, "logs", "job/locust")
    agent.assert_answered_locust(log)
    print(log[-1500:], agent.ask("/findings"))
    assert replace(agent, credentials=agent.credentials.parent.parent / "client").ask("/findings") is None


def test_a_nodes_page_opens_through_a_forwarded_port(site, agent):
    config = f"--kubeconfig={FOLDER}/config", f"--cache-dir={FOLDER}/cache"
    forwarding = "-n", NAMESPACE, "port-forward", "daemonset/agent", 8000
    with Process(*site.outside.enter, "kubectl", *config, *forwarding) as forwarder:
        forwarder.until(lambda: "Forwarding from" in forwarder.log)
        assert replace(agent, host=site.outside, url="https://localhost:8000").ask("/findings")["findings"]


def test_replaced_credentials_reach_every_pod(site, agent, tmp_path):
    former = replace(agent, credentials=shutil.copytree(agent.credentials, tmp_path / "former"))
    give_credentials(site, agent.credentials.parent.parent, "--replace")
    kubectl(site, "rollout", "restart", "deployment,statefulset,daemonset")
    kubectl(site, "rollout", "status", f"--timeout={PATIENCE_S}s", "deployment,statefulset,daemonset")
    agent.classify_through_an_edge(edge_addresses(site))
    shutil.copy(agent.credentials / "ca.crt", former.credentials)
    assert former.ask("/findings") is None


def test_a_release_reaches_the_agent(site, agent):
    def publish(model):
        print(kubectl(site, "exec", "cloud-0", "--", "dohwatch", "rollout", "publish", model))
        wait_for(lambda: (agent.ask("/readyz") or {}).get("model") == model, model)

    publish("compact")
    publish("paper")


def test_the_agent_only_overlay_runs_compact_and_keeps_the_findings(site, agent):
    def found():
        return {each["sni"] for each in agent.ask("/findings")["findings"]}

    def model_after(*command):
        kubectl(site, *command)
        kubectl(site, "rollout", "status", f"--timeout={PATIENCE_S}s", "daemonset/agent")
        status = agent.ask("/readyz")
        assert status["ready"] and status["edges"] == {}
        return status["model"]

    before = found()
    inside = "exec", "daemonset/agent", "-c", "agent", "--"
    assert model_after("apply", "-k", "k8s/agent-only") == "paper"  # the release that the node has stored
    kubectl(site, *inside, "dohwatch", "rollout", "publish", "compact")
    wait_for(lambda: agent.ask("/readyz")["model"] == "compact", "compact")
    kubectl(site, *inside, "rm", "-r", "/var/lib/dohwatch/state/bundles")  # as on a new node
    assert model_after("rollout", "restart", "daemonset/agent") == "compact"
    assert before and before <= found()
