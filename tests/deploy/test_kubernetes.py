"""k8s/, applied to a real control plane as docs/deployment.md says, and its pods then run as containers."""

import json
import re
from collections import defaultdict
from dataclasses import replace

import pytest

from tests.deploy.cluster import NAMESPACE, Cluster
from tests.deploy.containers import request, status_of
from tests.deploy.kubelet import Kubelet, app_of
from tests.deploy.use import NET_RAW, NOTHING, Caller, finding_on
from tests.services.command import run

ZONE = "topology.kubernetes.io/zone"
NODES = {  # role and zone
    "terminal-a": ("terminal", "a"),
    "terminal-b": ("terminal", "b"),
    "edge-a1": ("edge", "a"),
    "edge-a2": ("edge", "a"),
    "edge-b1": ("edge", "b"),
    "sensor-b": ("sensor", "b"),
    "general": (None, "a"),
}
PROBES = 60  # five minutes of them
TRAINS = "terminal-a"
PODS = {
    "agent": 2,
    "edge": 2,
    "sensor": 1,
    "redis": 1,
    "cloud": 1,
    "aggregator": 1,
    "trainer": 1,
    "locust": 1,
    "credentials": 3,
}


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    return tmp_path_factory.mktemp("credentials")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, credentials):
    with Cluster(tmp_path_factory.mktemp("cluster")) as made:
        made.start()
        for name, (role, zone) in NODES.items():
            labels = {"kubernetes.io/hostname": name, ZONE: zone} | ({"dohwatch/role": role} if role else {})
            taint = {"key": "dohwatch/role", "value": role, "effect": "NoSchedule"}
            status = {"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "20"}}
            spec = {"taints": [taint] * (role in ("edge", "sensor"))}
            made.create("Node", name, labels=labels, spec=spec, status=status)
        volume = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": "/x"},
        }
        made.create("PersistentVolume", "disk", spec=volume)
        made.kubectl("label", "node", TRAINS, "dohwatch/training=true")
        assert "Warning" not in made.kubectl("apply", "-k", "k8s")
        nodes = [f"--terminal={name}" for name, (role, _) in NODES.items() if role in ("terminal", "sensor")]
        objects = run("credentials", credentials, "--host", "agent", *nodes, "--kubernetes").stdout
        for _ in range(2):  # as a renewal repeats it
            assert "Warning" not in made.kubectl(
                "apply", "--server-side", "-n", NAMESPACE, "-f-", stdin=objects
            )
        assert "daemonset.apps/agent unchanged" in made.kubectl("apply", "-k", "k8s/mirror-port")
        made.kubectl("apply", "-k", "k8s/locust")
        yield made


@pytest.fixture(scope="module")
def pods(cluster):
    """By application, once all are bound."""

    def bound():
        found = defaultdict(list)
        for pod in sorted(cluster.get("pods").values(), key=lambda pod: pod["spec"].get("nodeName", "")):
            found[app_of(pod) if "nodeName" in pod["spec"] else "unbound"].append(pod)
        return {app: len(own) for app, own in found.items()} == PODS and found

    return cluster.api.until(bound)


def test_each_pod_is_bound_to_its_pool_and_edges_are_spread(pods):
    nodes = {app: [pod["spec"]["nodeName"] for pod in own] for app, own in pods.items()}
    assert nodes["agent"] == ["terminal-a", "terminal-b"]
    assert (nodes["sensor"], nodes["trainer"]) == (["sensor-b"], [TRAINS])
    assert [NODES[node] for node in nodes["edge"]] == [("edge", "a"), ("edge", "b")]
    assert NODES[nodes["aggregator"][0]][0] == "edge"
    assert {NODES[nodes[app][0]][0] for app in ("redis", "cloud", "locust")} <= {None, "terminal"}


def test_the_autoscaler_and_the_budget_find_the_edges_and_the_cloud_its_volume(cluster, pods):
    assert cluster.get("deployments")["edge"]["spec"]["replicas"] == 2  # the manifest leaves it at 1
    cluster.api.until(lambda: cluster.get("poddisruptionbudgets")["edge"]["status"]["expectedPods"] == 2)
    assert cluster.get("persistentvolumeclaims")["state-cloud-0"]["spec"]["volumeName"] == "disk"
    assert cluster.get("services")["edge"]["spec"]["clusterIP"] == "None"


def test_only_pods_that_need_the_node_fall_short_of_the_restricted_standard(cluster, pods):
    label = "pod-security.kubernetes.io/enforce=restricted"
    warnings = cluster.kubectl("label", "--dry-run=server", "--overwrite", "namespace", NAMESPACE, label)
    named = set(re.findall(r"Warning: ([a-z]+)-", warnings))
    assert {"agent", "trainer"} <= named <= {"agent", "sensor", "trainer", "credentials"}
    for pod in (own[0] for own in pods.values()):
        assert pod["spec"]["containers"][0]["resources"]["limits"].keys() == {"cpu", "memory"}


def test_a_nodes_kubelet_can_read_no_other_terminals_credentials(cluster, pods):
    secrets = [name for name in cluster.get("secrets") if "terminal" in name]
    assert [name for name in secrets if cluster.may_read(TRAINS, name)] == [f"dohwatch-terminal-{TRAINS}"]


def test_the_agent_only_overlay_has_agents_on_compact_that_look_for_no_edge(cluster):
    applied = cluster.kubectl("apply", "--dry-run=server", "--output=json", "-k", "k8s/agent-only")
    items = json.loads(applied)["items"]
    (workload,) = (item for item in items if "template" in item.get("spec", {}))
    assert workload["metadata"]["name"] == "agent"
    assert '"DOHWATCH_MODEL": "compact"' in applied
    assert not re.search("DOHWATCH_(EDGE|REDIS|TAKE_BUNDLES)", json.dumps(workload["spec"]))


def test_the_pods_run_capture_and_classify_through_an_edge(cluster, pods, credentials, engine, network):
    first = [*pods["edge"], *(pods[app][0] for app in ("redis", "cloud", "aggregator"))]
    agent, sensor, trainer, locust = (pods[app][0] for app in ("agent", "sensor", "trainer", "locust"))
    kubelet = Kubelet(cluster, engine, network, [*first, agent, sensor, trainer, locust])
    feeds = {app_of(pod): network.mirror(kubelet.host_of(pod), "eth1") for pod in (agent, sensor)}
    for job in pods["credentials"]:
        assert kubelet.start(job)[0].popen.wait(60) == 0
    running = [(pod, *kubelet.start(pod)) for pod in (*first, agent, sensor)]
    training, _ = kubelet.start(trainer)
    for pod, process, container in running:
        kubelet.pass_probes(pod, process, container)
        status = status_of(process)
        assert status["Uid"] == ["10001"] * 4
        assert status["CapEff"] == status["CapBnd"] == [NET_RAW if app_of(pod) in feeds else NOTHING]
        assert "compiling" not in process.log
        if app_of(pod) in ("agent", "edge"):
            assert container.env["DOHWATCH_ZONE"] == NODES[pod["spec"]["nodeName"]][1]

    # As through `kubectl port-forward`.
    callers = {
        app_of(pod): Caller(kubelet.host_of(pod), credentials / "terminals" / pod["spec"]["nodeName"])
        for pod in (agent, sensor)
    }
    for other in (callers["sensor"].credentials, credentials / "client"):
        assert replace(callers["agent"], credentials=other).ask("/findings") is None
    assert (
        replace(callers["agent"], credentials=callers["sensor"].credentials).ask(
            "/classify", json={"flows": []}
        )
        is None
    )
    node = kubelet.host_of(agent)
    for _ in range(PROBES):
        assert request(node, f"https://{node.address}:8000/healthz")
    callers["agent"].classify_through_an_edge(kubelet.host_of(edge).address for edge in pods["edge"])
    for app, feed in feeds.items():
        finding_on(feed, callers[app])

    expected = {("agent", "edge"), ("agent", "redis"), ("edge", "redis"), ("edge", "cloud")}
    expected |= {("trainer", "aggregator"), ("aggregator", "cloud")}
    training.until(
        lambda: expected <= {(app_of(one), app_of(other)) for one, other, _ in kubelet.connections()}
    )
    assert all(kubelet.allows(*connection) for connection in kubelet.connections())
    assert kubelet.allows(locust, agent, 8000)
    assert not any(kubelet.allows(pod, pods["cloud"][0], 50052) for pod in (agent, trainer, locust))
    assert not kubelet.allows(trainer, pods["redis"][0], 6379)

    timer = next(each for each in locust["spec"]["containers"][0]["env"] if each["name"] == "LOCUST_RUN_TIME")
    timer["value"] = "2s"
    load, _ = kubelet.start(locust)
    load.popen.wait(120)
    callers["agent"].assert_answered_locust(load.log)
    # The agent has watched its own probes, callers, edges and Redis all this time.
    assert [finding["sni"] for finding in callers["agent"].ask("/findings")["findings"]] == ["dot.example"]
