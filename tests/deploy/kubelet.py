"""What a kubelet, the cluster's DNS and a network plugin would make of the pods that the API server holds."""

import os
import re
from base64 import b64decode
from functools import cache, partial

from tests.deploy.containers import Container, request


def app_of(pod):
    return pod["metadata"]["labels"]["app"]


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        (labels.get(each["key"]) in each["values"]) == {"In": True, "NotIn": False}[each["operator"]]
        for each in expressions
    )


class Kubelet:
    def __init__(self, cluster, engine, network, pods):
        self._engine = engine
        self._pods = pods
        self._secrets, self._maps = cluster.get("secrets"), cluster.get("configmaps")
        self._services, self._policies = cluster.get("services"), cluster.get("networkpolicies")
        self._host = cache(lambda _: network.host())
        self._node_folder = cache(lambda _: engine.new_folder())

    def host_of(self, pod):
        return self._host(
            pod["spec"]["nodeName"] if pod["spec"].get("hostNetwork") else pod["metadata"]["name"]
        )

    def start(self, pod):
        """Returns the process, and its container."""
        volumes = {volume["name"]: self._volume(pod, volume) for volume in pod["spec"]["volumes"]}
        for spec in pod["spec"].get("initContainers", []):
            self._engine.run(self._container(pod, spec, volumes))
        (spec,) = pod["spec"]["containers"]
        container = self._container(pod, spec, volumes)
        return self._engine.start(container), container

    def pass_probes(self, pod, process, container):
        (spec,) = pod["spec"]["containers"]
        ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
        for probe in filter(None, map(spec.get, ("startupProbe", "readinessProbe", "livenessProbe"))):
            if get := probe.get("httpGet"):
                url = f"{get['scheme'].lower()}://{container.host.address}:{ports[get['port']]}{get['path']}"
                process.until(partial(request, self._host(pod["spec"]["nodeName"]), url))
            else:
                process.until(lambda: container.host.run("ss", "-Hltn"))
                self._engine.run(container, probe["exec"]["command"])

    def connections(self):
        """Those open now between pods, as (client, server, port)."""
        by_address = {self.host_of(pod).address: pod for pod in self._pods}
        for server in self._pods:
            host = self.host_of(server)
            ports = re.findall(r":(\d+) ", host.run("ss", "-Hltn"))
            lines = host.run("ss", "-Htn", "state", "established").replace("::ffff:", "")
            for port, client in re.findall(r":(\d+) +\[?([\d.]+)\]?:\d+", lines):
                if port in ports and client in by_address:
                    yield by_address[client], server, int(port)

    def allows(self, client, server, port):
        """As the usual plugins decide: a pod on the host's network has no policy, and matches no selector."""

        def admits(rule, peers, other):
            labels = None if other["spec"].get("hostNetwork") else other["metadata"]["labels"]
            selectors = [peer["podSelector"] for peer in rule.get(peers, []) if "podSelector" in peer]
            return port in [each["port"] for each in rule.get("ports", [{"port": port}])] and (
                peers not in rule or (labels is not None and any(selects(each, labels) for each in selectors))
            )

        def permits(pod, direction, peers, other):
            specs = [policy["spec"] for policy in self._policies.values()]
            own = [spec for spec in specs if selects(spec["podSelector"], pod["metadata"]["labels"])]
            isolated = any(direction.title() in spec["policyTypes"] for spec in own)
            return (
                pod["spec"].get("hostNetwork")
                or not isolated
                or any(admits(rule, peers, other) for spec in own for rule in spec.get(direction, []))
            )

        return permits(client, "egress", "to", server) and permits(server, "ingress", "from", client)

    def _container(self, pod, spec, volumes):
        security = pod["spec"]["securityContext"] | spec["securityContext"]
        assert security["capabilities"]["drop"] == ["ALL"]
        assert security["runAsUser"] or not security.get("runAsNonRoot")
        image, env = self._engine.image(spec["image"]), self._env(pod, spec)
        mounts = {mount["mountPath"]: self._source(mount, volumes) for mount in spec["volumeMounts"]}
        return Container(
            image=image,
            command=spec.get("command", image.entrypoint) + spec.get("args", []),
            env=env,
            host=self.host_of(pod),
            names=self._names(pod),
            user=security["runAsUser"],
            group=security["runAsGroup"],
            more_groups=[security.get("fsGroup", security["runAsGroup"])],
            capabilities=security["capabilities"].get("add", []),
            no_new_privileges=not security["allowPrivilegeEscalation"],
            read_only=security["readOnlyRootFilesystem"],
            mounts=mounts,
            writable=[mount["mountPath"] for mount in spec["volumeMounts"] if not mount.get("readOnly")],
        )

    def _source(self, mount, volumes):
        volume = volumes[mount["name"]]
        source = volume / mount.get("subPath", "")
        if not source.exists():  # made with the volume's own mode
            source.mkdir()
            source.chmod(volume.stat().st_mode)
        return source

    def _volume(self, pod, volume):
        group = pod["spec"]["securityContext"].get("fsGroup", 0)
        if "hostPath" in volume:  # root's, whatever the group
            return self._node_folder((pod["spec"]["nodeName"], volume["hostPath"]["path"]))
        if "configMap" in volume:
            folder = self._engine.new_folder()
            for name, content in self._maps[volume["configMap"]["name"]]["data"].items():
                (folder / name).write_text(content)
            return folder
        if "secret" not in volume:
            return self._engine.new_folder(0o2777 if "emptyDir" in volume else 0o2775, group=group)
        folder = self._engine.new_folder(group=group)
        for name, content in self._secrets[volume["secret"]["secretName"]]["data"].items():
            (folder / name).write_bytes(b64decode(content))
            os.chown(folder / name, 0, group)
            (folder / name).chmod(volume["secret"]["defaultMode"])
        return folder

    def _env(self, pod, spec):
        fields = {
            "status.podIP": self.host_of(pod).address,
            "spec.nodeName": pod["spec"]["nodeName"],
            **{f"metadata.labels['{label}']": value for label, value in pod["metadata"]["labels"].items()},
        }
        env = {}
        for source in spec.get("envFrom", []):
            env |= self._maps[source["configMapRef"]["name"]]["data"]
        for variable in spec.get("env", []):
            source = variable.get("valueFrom", {})
            if "secretKeyRef" in source:
                assert source["secretKeyRef"]["optional"]
            elif source:
                env[variable["name"]] = fields.get(source["fieldRef"]["fieldPath"], "")
            else:
                env[variable["name"]] = variable["value"]
        return env

    def _names(self, pod):
        if pod["spec"].get("hostNetwork") and pod["spec"]["dnsPolicy"] != "ClusterFirstWithHostNet":
            return []
        return [
            (self.host_of(other).address, name)
            for name, service in self._services.items()
            for other in self._pods
            if service["spec"]["selector"].items() <= other["metadata"]["labels"].items()
        ]
