"""What a peer server does with a batch: dohwatch's own parsing and features, the plain graph, the trees."""

import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import Flow
from dohwatch_models import bundle, features, manifest
from dohwatch_models.boost import Boost
from dohwatch_models.runtime import Graph

MAX_BATCH = 64


class Request(msgspec.Struct):
    flows: list[Flow]


parse = msgspec.json.Decoder(Request).decode


class Scorer:
    def __init__(self) -> None:
        self._graph = Graph(Path(os.environ["PEER_GRAPH"]).read_bytes())
        found, contents = manifest.read(bundle.locate(os.environ["PEER_MODEL"]))
        self._features, self._boost = found.features, Boost.from_files(contents)

    def __call__(self, requests: list[Request]) -> list[bytes]:
        """Each request holds one flow of one window."""
        flows = [request.flows[0] for request in requests]
        windows = features.windows(FlowBatch.of(flows), self._features)
        logits = self._boost.add(self._graph(windows.steps, windows.local), windows.local)
        chances: Any = (1 / (1 + np.exp(-logits))).tolist()
        return [
            msgspec.json.encode({"results": [{"id": flow.id, "p_dns": row[0], "p_tunnel": row[1]}]})
            for flow, row in zip(flows, chances, strict=True)
        ]
