"""A real control plane on loopback, or on a given host. Without kubelets, pods are bound but do not run."""

import json
import secrets
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from cryptography.hazmat.primitives import serialization

from dohwatch.runtime.security.certificates import new_key, pem
from harness.processes import ROOT, Process, free_port

NAMESPACE = "dohwatch"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
# Not the node controller, which would soon taint nodes that no kubelet speaks for.
_CONTROLLERS = (
    "daemonset,deployment,replicaset,statefulset,job,horizontalpodautoscaling,disruption,"
    "persistentvolume-binder,serviceaccount,endpointslice,garbagecollector"
)


class Cluster(ExitStack):
    def __init__(self, folder, host=None):
        super().__init__()
        self._enter, self._address = (host.enter, host.address) if host else ([], "127.0.0.1")
        self._folder = folder
        self._config = f"--kubeconfig={folder}/config"

    def start(self):
        if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
            pytest.skip(f"needs {', '.join(missing)} on PATH (conda-forge has them)")
        folder, token, port, key = self._folder, secrets.token_hex(), free_port(), new_key()
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        (folder / "accounts.key").write_bytes(pem(key))
        (folder / "accounts.pub").write_bytes(
            key.public_key().public_bytes(
                serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
            )
        )
        server = {
            "server": f"https://{self._address}:{port}",
            "certificate-authority": f"{folder}/apiserver.crt",
        }
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "config").write_text(json.dumps(config))
        self._start(
            f"etcd --data-dir={folder}/etcd --unsafe-no-fsync --listen-peer-urls={peer}",
            f"--listen-client-urls={store} --advertise-client-urls={store}",
        )
        self.api = self._start(
            f"kube-apiserver --etcd-servers={store} --cert-dir={folder} --token-auth-file={folder}/tokens",
            f"--bind-address={self._address} --secure-port={port} --advertise-address={self._address}",
            "--endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24",
            f"--service-account-issuer=test --service-account-signing-key-file={folder}/accounts.key",
            f"--service-account-key-file={folder}/accounts.pub --authorization-mode=Node,RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            "--disable-admission-plugins=TaintNodesByCondition",
            "--feature-gates=PodTopologyLabelsAdmission=true",  # the default from 1.35
        )
        self.api.until(lambda: self._kubectl("get", "--raw=/readyz").returncode == 0)
        alone = f"{self._config} --secure-port=0 --leader-elect=false"
        self._start(
            "kube-controller-manager", alone, f"--controllers={_CONTROLLERS} --pvclaimbinder-sync-period=1s"
        )
        self._start("kube-scheduler", alone)

    def kubectl(self, *arguments, stdin=None):
        """Returns what it printed, warnings included."""
        done = self._kubectl(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stderr + done.stdout

    def portable_config(self):
        return self.kubectl("config", "view", "--raw", "--flatten")

    def may_read(self, node, secret):
        """Whether that node's kubelet may."""
        kubelet = f"--as=system:node:{node}", "--as-group=system:nodes"
        return self._kubectl(*kubelet, "-n", NAMESPACE, "get", "secret", secret).returncode == 0

    def create(self, kind, name, **fields):
        metadata = {"name": name, "labels": fields.pop("labels", {})}
        body = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
        self.kubectl("create", "-f", "-", stdin=json.dumps(body))

    def get(self, kind):
        """By name."""
        items = json.loads(self.kubectl("get", kind, "-n", NAMESPACE, "-o", "json"))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def _start(self, *parts):
        return self.enter_context(Process(*self._enter, *" ".join(parts).split()))

    def _kubectl(self, *arguments, stdin=None):
        command = [*self._enter, "kubectl", self._config, f"--cache-dir={self._folder}/cache", *arguments]
        return subprocess.run(command, input=stdin, cwd=ROOT, capture_output=True, text=True, check=False)
