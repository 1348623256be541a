"""A real edge process, spoken to over gRPC."""

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from dohwatch.edge.server import SERVICE_NAME
from dohwatch.runtime.security.rpc import CHANNEL_OPTIONS
from dohwatch_models import bundle
from dohwatch_proto import edge_pb2, edge_pb2_grpc
from harness.processes import dohwatch, wait_for

GAMMA_S = 0.3


@pytest.fixture(scope="module")
def model():
    return bundle.load("paper")


@pytest.fixture(scope="module")
def edge():
    with dohwatch("edge", "--port", 0, "--model", "paper", "--gamma", GAMMA_S, "--threads", 2) as process:
        yield process


@pytest.fixture
def channel(edge):
    with grpc.insecure_channel(edge.address, CHANNEL_OPTIONS) as opened:
        yield opened


def cut(model, windows, seed=0):
    return np.random.default_rng(seed).integers(0, 8, (windows, model.activation_bytes), np.uint8)


def task(model, activations=b"", id=0, deadline_ms=60_000, **fields):
    one = edge_pb2.Task(id=id, activations=bytes(activations), deadline_ms=deadline_ms)
    return edge_pb2.Tasks(tasks=[one], **{"bundle": model.hash, "k": model.k} | fields)


def messages(channel, tasks):
    return list(edge_pb2_grpc.EdgeStub(channel).Enhance(iter(tasks), timeout=60))


def exchange(channel, tasks):
    return [reply for message in messages(channel, tasks) for reply in message.replies]


def load(channel, model):
    return messages(channel, [task(model)])[0].load.windows


def test_health_is_served(channel):
    for name in ("", SERVICE_NAME):
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=name), timeout=30
        )
        assert reply.status == reply.SERVING


def test_batched_tasks_get_the_very_bytes_of_the_local_tail(channel, model):
    cuts = [cut(model, windows, windows) for windows in (1, 7, 2, 12, 3)]
    replies = exchange(channel, [task(model, one, id=number) for number, one in enumerate(cuts)])
    assert {reply.id: reply.enhanced for reply in replies} == {
        number: model.tail(one).tobytes() for number, one in enumerate(cuts)
    }


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"bundle": "another"}, edge_pb2.STATUS_WRONG_MODEL),
        ({"k": 99}, edge_pb2.STATUS_WRONG_MODEL),
        ({"activations": b"short"}, edge_pb2.STATUS_BAD_TASK),
        ({"deadline_ms": 0}, edge_pb2.STATUS_BAD_TASK),
        ({"deadline_ms": float("nan")}, edge_pb2.STATUS_BAD_TASK),
        ({"deadline_ms": 1e-6}, edge_pb2.STATUS_EXPIRED),
    ],
)
def test_an_unusable_task_is_told_why_and_the_stream_goes_on(channel, model, fields, status):
    tasks = [
        task(model, **{"activations": cut(model, 1), "id": 1} | fields),
        task(model, cut(model, 1), id=2),
    ]
    assert {reply.id: reply.status for reply in exchange(channel, tasks)} == {
        1: status,
        2: edge_pb2.STATUS_OK,
    }


def test_a_flood_is_cut_off_at_gamma_and_each_task_is_answered_once(channel, model):
    flood = task(model)
    flood.tasks.extend(task(model, cut(model, 100), id=number).tasks[0] for number in range(1, 500))
    answers = messages(channel, [flood])
    replies = [reply for message in answers for reply in message.replies]
    assert sorted(reply.id for reply in replies) == list(range(500))
    assert {reply.status for reply in replies} == {edge_pb2.STATUS_OK, edge_pb2.STATUS_FULL}
    first = answers[0].load  # written before any of the work ended and changed the measured capacity
    assert first.windows <= GAMMA_S * first.capacity < first.windows + 100
    assert load(channel, model) == 0


def test_an_agent_that_hangs_up_leaves_no_load_behind(edge, channel, model):
    call = edge_pb2_grpc.EdgeStub(channel).Enhance(
        iter([task(model, cut(model, 20), id=n) for n in range(50)])
    )
    next(call)
    call.cancel()
    wait_for(lambda: load(channel, model) == 0, "the queue to empty", 30)
    assert "Traceback" not in edge.log


def test_a_second_edge_cannot_share_the_port(edge):
    with dohwatch("edge", "--port", edge.address.rpartition(":")[2]) as second:
        assert second.popen.wait(60) == 2
        assert len(second.log.splitlines()) == 1
        assert "Address already in use" in second.log
