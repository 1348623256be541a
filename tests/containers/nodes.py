"""Real nodes: containerd, a kubelet, kube-proxy, and a bridge that translates pods' addresses."""

import json
import shutil
import subprocess
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from dohwatch import __version__
from harness.processes import Process
from tests.containers.podman import PAUSE, local, podman

FOLDER = Path("/var/lib/scratch/cluster")
# A kubelet sets these for the whole machine unless it finds them so. It gets plain files in their place.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true  # pods must not outrank this machine's own processes
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/var/lib/network" }}
"""


def pod_range(host):
    return f"10.244.{host.address.rpartition('.')[2]}.0/24"


@cache
def _archive(image):
    name = image if ":" in image else f"{local(image)}:{__version__}"
    path = FOLDER / f"{name.rpartition('/')[2].partition(':')[0]}.tar"
    podman("tag", image, name)
    podman("save", "--quiet", "--output", path, name)
    return path


class Node(ExitStack):
    """It has its own network, cgroup, /run, /var/lib and /var/log."""

    def __init__(self, name, host):
        super().__init__()
        self.name, self.host, self.folder = name, host, FOLDER / name

    def start(self, cluster, role, images, dns):
        self._write_settings(cluster, dns)
        for hierarchy in Path("/sys/fs/cgroup").iterdir():
            (hierarchy / self.name).mkdir(exist_ok=True)
        for setting in ("cpuset.cpus", "cpuset.mems"):
            shutil.copyfile(
                f"/sys/fs/cgroup/cpuset/{setting}", f"/sys/fs/cgroup/cpuset/{self.name}/{setting}"
            )
        steps = [
            *(
                f"mount --bind {self.folder}/{key.replace('/', '.')} /proc/sys/{key}"
                for key in _KERNEL_SETTINGS
            ),
            f"mount --bind {self.folder}/log /var/log",
            f"mount --bind {self.folder}/lib /var/lib",
            "mount -t tmpfs tmpfs /run",
            "mount --make-rshared /",
            f"hostname {self.name}",
            "exec containerd --config /var/lib/containerd.toml",
        ]
        runtime = self.enter_context(
            Process(*self.host.enter, "unshare", "--mount", "--uts", "sh", "-ec", "\n".join(steps))
        )
        runtime.until(lambda: "successfully booted" in runtime.log)
        self._enter = ["nsenter", "--target", str(runtime.popen.pid), "--net", "--mount", "--uts"]
        for image in (PAUSE, *images):
            with _archive(image).open("rb") as archive:
                command = [*self._enter, "ctr", "--namespace=k8s.io", "images", "import", "-"]
                subprocess.run(command, stdin=archive, stdout=subprocess.DEVNULL, check=True)
        self.kubelet = self._start(
            f"kubelet --config=/var/lib/kubelet.json --node-ip={self.host.address}",
            f"--node-labels=dohwatch/role={role},topology.kubernetes.io/zone=a",
        )
        # With zeros it leaves the kernel's connection tracking as it is.
        self._start(
            "kube-proxy --cluster-cidr=10.244.0.0/16 --oom-score-adj=0 --conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0",
        )

    def _start(self, *parts):
        return self.enter_context(
            Process(*self._enter, *" ".join(parts).split(), "--kubeconfig=/var/lib/config")
        )

    def _write_settings(self, cluster, dns):
        for part in ("lib/network", "lib/disk", "log"):
            (self.folder / part).mkdir(parents=True)
        bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "ipMasq": True}
        bridge["ipam"] = {"type": "host-local", "subnet": pod_range(self.host)}
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupRoot": f"/{self.name}",
            "protectKernelDefaults": True,
            "oomScoreAdj": 0,
            "failSwapOn": False,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
            "clusterDNS": [dns],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
        }
        files = {
            "lib/containerd.toml": _CONTAINERD,
            "lib/network/pods.conflist": json.dumps(
                {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
            ),
            "lib/kubelet.json": json.dumps(kubelet),
            "lib/config": cluster.portable_config(),
            **{key.replace("/", "."): f"{value}\n" for key, value in _KERNEL_SETTINGS.items()},
        }
        for name, content in files.items():
            (self.folder / name).write_text(content)
