import asyncio

from dohwatch.probe.queue import DAY, ProbeQueue
from dohwatch.probe.servers import Server
from tests.services.probe.servers import LOOPBACK


def proven(resolver, *rounds, **options):
    """Each round is a time and the names offered at it; a name with a `!` is offered as a tunnel's."""
    proofs, now = [], 0

    async def run():
        nonlocal now
        queue = ProbeQueue(proofs.append, rate=1000, timeout=30, clock=lambda: now, **options)
        task = asyncio.create_task(queue.run())
        for moment, names in rounds:
            now = moment
            for name in names.split():
                server = Server(LOOPBACK, resolver.server_port, name.strip("!"), "tcp")
                if "!" in name:
                    queue.avoid(server)
                queue.offer(server)
            await queue.join()
        task.cancel()
        return queue.counts

    counts = asyncio.run(run())
    assert resolver.names == [proof.server.name for proof in proofs]
    return " ".join(resolver.names), counts


def test_each_server_is_probed_once_a_day(resolver):
    assert proven(resolver, (0, "a a b"), (DAY - 1, "a c"), (DAY, "a c"))[0] == "a b c a"


def test_a_server_that_turns_out_to_be_a_tunnels_is_left_alone(resolver):
    assert proven(resolver, (0, "a a!"), (1, "b")) == ("", {"skipped": 2})


def test_tunnels_are_probed_when_asked_for(resolver):
    assert proven(resolver, (0, "a!"), tunnels=True)[0] == "a"


def test_offers_beyond_the_capacity_are_counted(resolver):
    outcome = proven(resolver, (0, "a b c"), (1, "a c"), (DAY, "c"), capacity=2)
    assert outcome == ("a b c", {"proven": 3, "dropped": 2})
