"""An edge that answers, but wrongly."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from dohwatch.client import Client
from dohwatch_proto import edge_pb2, edge_pb2_grpc
from harness.processes import dohwatch, wait_for
from tests.services.agent.helpers import get, judge, some_flows, verdicts


class Faulty(edge_pb2_grpc.EdgeServicer):
    fault = None

    def Enhance(self, request_iterator, context):
        model = judge().model
        for message in request_iterator:
            for task in message.tasks:
                enhanced = np.zeros(
                    (len(task.activations) // model.activation_bytes, model.enhance_dims), "<f4"
                )
                reply = edge_pb2.Reply(id=task.id, status=edge_pb2.STATUS_OK, enhanced=enhanced.tobytes())
                load = edge_pb2.Load(capacity=1000, gamma_s=1, lanes=1)
                if task.activations:
                    self.fault(reply, load)
                yield edge_pb2.Replies(replies=[reply], load=load)


@pytest.fixture(scope="module")
def faulty():
    edge, server = Faulty(), grpc.server(ThreadPoolExecutor(4))
    edge_pb2_grpc.add_EdgeServicer_to_server(edge, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    with dohwatch("agent", "--port", 0, "--policy", "edge", "--edge", address) as agent:
        yield edge, agent.address
    server.stop(None)


FAULTS = {
    "short": (lambda reply, _: setattr(reply, "enhanced", reply.enhanced[4:]), "edge refused"),
    "NaN": (lambda reply, _: setattr(reply, "enhanced", b"\xff" * len(reply.enhanced)), "edge refused"),
    "unknown status": (lambda reply, _: setattr(reply, "status", 99), "edge refused"),
    "another id": (lambda reply, _: setattr(reply, "id", 2**60), "edge was late"),
    "no capacity": (lambda _, load: setattr(load, "capacity", 0), "edge was lost"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_wrong_reply_never_becomes_a_verdict(faulty, name):
    edge, url = faulty
    edge.fault, reason = FAULTS[name]
    flows = some_flows(5)

    def noticed():
        results = client.classify(flows)
        assert verdicts(results) == judge().classify(flows)
        return reason in {result.schedule.reason for result in results}

    with Client(url) as client:
        wait_for(noticed, reason)
    wait_for(lambda: all(get(f"{url}/readyz").json()["edges"].values()), "the edge to be tried again")
