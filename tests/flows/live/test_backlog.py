from collections import Counter
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import Flow
from dohwatch_flows.live.backlog import HALF_LIFE_S, Backlog
from dohwatch_flows.live.messages import LENGTH, Message, SliceBatch
from dohwatch_flows.slices import FACTS, Names, Slices


def batch(*rows, unfilled=False):
    """Each row is a client, which has one connection, a slice's number and its records."""
    facts = np.zeros(len(rows), FACTS)
    facts["connection"], facts["slice"] = np.array([row[:2] for row in rows]).T
    facts["client_ip"] = [np.void(client.to_bytes(16)) for client, _, _ in rows]
    flows = FlowBatch.of([Flow(sizes=[client + 1] * records) for client, _, records in rows])
    names = [Names(f"{client}.example", ("h2",)) for client, _, _ in rows]
    return SliceBatch.of(Slices(flows, facts, names), unfilled=unfilled)


def rows_of(batches):
    rows = []
    for each in (one.slices() for one in batches):
        flows, facts = each.flows, each.facts
        clients = facts["connection"].tolist()
        assert [names.sni for names in each.names] == [f"{client}.example" for client in clients]
        assert flows.sizes.tolist() == np.repeat(facts["connection"] + 1, flows.lengths).tolist()
        rows += zip(clients, facts["slice"].tolist(), flows.lengths.tolist(), strict=True)
    return rows


def test_a_batch_survives_the_trip_between_processes():
    sent = batch((1, 0, 3), (2, 5, 0), unfilled=True)
    message = Message.decoded(Message.of(sent, 7, 9).encoded()[LENGTH.size :])
    assert rows_of([message.batch()]) == [(1, 0, 3), (2, 5, 0)]
    assert (message.skipped, message.queued, message.batch().rows["unfilled"].tolist()) == (
        7,
        9,
        [True, True],
    )
    assert message.batch().names == sent.names


def test_an_unseen_pair_goes_before_a_busy_one_and_is_not_skipped():
    backlog = Backlog(capacity=100)
    backlog.put(batch((1, 0, 32)))
    backlog.take(0)
    backlog.put(batch(*((1, number, 32) for number in range(1, 300))))
    backlog.put(batch((2, 0, 32)))
    taken = rows_of(backlog.take(0))
    assert taken[:3] == [(2, 0, 32), (1, 1, 32), (1, 2, 32)]
    assert (len(taken), backlog.skipped) == (76, 224)


def test_a_known_pair_counts_as_unseen_again_after_a_while():
    backlog = Backlog()
    for now, order in ((0, [1, 10]), (0.1, [11, 1]), (8 * HALF_LIFE_S, [1, 12])):
        backlog.put(batch((1, 0, 256), (max(order), 0, 256)))
        assert [row[0] for row in rows_of(backlog.take(now))] == order


def test_a_flood_of_new_pairs_cannot_hide_one_that_keeps_talking():
    backlog, taken = Backlog(capacity=100), []
    for second in range(2):
        backlog.put(batch(*((1000 * (second + 1) + client, 0, 32) for client in range(400))))
        backlog.put(batch((1, second, 32), *((9000 + 100 * second + client, 0, 32) for client in range(50))))
        taken += rows_of(backlog.take(second))
    assert [row for row in taken if row[0] == 1] == [(1, 1, 32)]


def test_a_later_look_replaces_an_earlier_one_and_keeps_its_place():
    backlog = Backlog()
    backlog.put(batch((1, 0, 5), (2, 0, 5), (3, 0, 5), unfilled=True))
    backlog.put(batch((2, 0, 256)))
    backlog.put(batch((1, 0, 9), unfilled=True))
    assert rows_of(backlog.take(0)) == [(1, 0, 9), (2, 0, 256), (3, 0, 5)]
    assert backlog.skipped == 0


@given(st.lists(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 256)), max_size=30), max_size=12))
def test_every_slice_is_handed_out_in_order_or_counted(steps):
    backlog, numbers, taken = Backlog(capacity=60), Counter(), []
    for now, step in enumerate([*steps, []]):
        rows = []
        for client, records in step:
            numbers[client] += 1
            rows.append((client, numbers[client], records))
        if rows:
            backlog.put(batch(*rows))
            assert len(backlog) <= 60
        else:
            taken += rows_of(backlog.take(now))
    assert len(taken) + backlog.skipped == numbers.total()
    for client in numbers:
        assert all(a < b for a, b in pairwise(row[1] for row in taken if row[0] == client))
