"""A tree of credentials as Kubernetes objects.

A DaemonSet can name only one Secret, and every node that runs it can read all of that Secret. So each named
terminal has a Secret of its own, which only a Job on its node mounts. The Job copies it into a folder of the
node, where the agent and the trainer find it.
"""

import json
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from dohwatch.runtime.security import roles
from dohwatch.runtime.security.files import read_secret
from dohwatch.runtime.security.issuing import named_folders
from dohwatch.runtime.security.roles import CLIENT_FOLDER, MONITOR_FOLDER, Role

# These agree with the manifests in k8s/.
_NODE_FOLDER, _GROUP = "/var/lib/dohwatch-credentials", 10001
_COPY = "install -m 440 /secret/* /node && touch /node/complete"

Object = dict[str, object]


def kubernetes_objects(root: Path, image: str) -> Object:
    """A `List` that holds all but the authority's folder, which no pod needs. The Jobs run `image`."""
    items = [_secret(name, _files(root / name)) for name in (*Role, CLIENT_FOLDER, MONITOR_FOLDER)]
    # Behind the Service, a caller cannot know which agent will answer. Nodes get only a hash of its key.
    callers = sha256(read_secret(root / CLIENT_FOLDER / roles.API_KEY).encode()).hexdigest()
    for folder in named_folders(root, Role.TERMINAL):
        files = _files(folder) | {roles.CLASSIFY_KEY_HASH: callers.encode()}
        secret = _secret(f"terminal-{folder.name}", files)
        # A Job runs once and cannot be changed, so new contents need a new name.
        version = sha256(json.dumps([secret, image]).encode()).hexdigest()[:16]
        items += [secret, _copying_job(folder.name, version, image)]
    return {"apiVersion": "v1", "kind": "List", "items": items}


def _files(folder: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in sorted(folder.iterdir()) if file.is_file()}


def _secret(name: str, files: dict[str, bytes]) -> Object:
    data = {key: b64encode(content).decode() for key, content in files.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": f"dohwatch-{name}"}, "data": data}


def _copying_job(node: str, version: str, image: str) -> Object:
    container = {
        "name": "copy",
        "image": image,
        "command": ["sh", "-c", _COPY],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "resources": {"limits": {"cpu": "100m", "memory": "32Mi"}},
        "volumeMounts": [
            {"name": "secret", "mountPath": "/secret", "readOnly": True},
            {"name": "node", "mountPath": "/node"},
        ],
    }
    pod = {
        "nodeName": node,
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "OnFailure",
        "automountServiceAccountToken": False,
        # The kubelet makes the folder as root. The services read the files through their group.
        "securityContext": {
            "runAsUser": 0,
            "runAsGroup": _GROUP,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [
            {"name": "secret", "secret": {"secretName": f"dohwatch-terminal-{node}", "defaultMode": 0o400}},
            {"name": "node", "hostPath": {"path": _NODE_FOLDER, "type": "DirectoryOrCreate"}},
        ],
    }
    labels = {"app": "credentials"}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": f"credentials-{version}", "labels": labels},
        "spec": {"ttlSecondsAfterFinished": 600, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }
