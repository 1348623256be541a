"""Rounds over real gRPC, with members that the test plays."""

import asyncio
from contextlib import AsyncExitStack

import grpc
import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from dohwatch.federation.relay import relaying
from dohwatch.federation.tier import Tier, new_round, packed
from dohwatch.federation.upstream import Upstream
from dohwatch.runtime.security.credentials import load_credentials
from dohwatch.runtime.security.issuing import issue
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer, open_port
from dohwatch_models.federated.plan import Plan, Rule
from dohwatch_proto import federation_pb2 as pb
from dohwatch_proto.federation_pb2_grpc import FederationStub

LONG, SHORT = 60, 0.05


def round_of(number, patience_s=LONG):
    return new_round(number, "model", np.zeros(3), Plan(edge_rule=Rule.FEDAVG, patience_s=patience_s))


class Site(AsyncExitStack):
    async def server(self, credentials=None, port=0):
        server, self.registry = grpc.aio.server(), CollectorRegistry()
        self.push_async_callback(server.stop, None)
        return server, open_port(server, "127.0.0.1", port, credentials)

    async def tier(self, expected, role=Role.TERMINAL, **options):
        self.last_server, address = await self.server(**options)
        tier = Tier(self.last_server, role, expected, self.registry)
        await self.last_server.start()
        return tier, address

    async def edge(self, cloud, name, terminals):
        server, address = await self.server()
        upstream = Upstream(Dialer(Role.CLOUD), cloud, name)
        await self.enter_async_context(relaying(server, self.registry, upstream, terminals))
        await server.start()
        return address

    async def stub(self, address, credentials=None):
        return FederationStub(await self.enter_async_context(Dialer(Role.EDGE, credentials).channel(address)))

    def counted(self, name, **labels):
        return self.registry.get_sample_value(f"dohwatch_federation_{name}_total", labels)


def play(scenario):
    async def played():
        async with asyncio.timeout(LONG), Site() as site:
            await scenario(site)

    asyncio.run(played())


async def vote(stub, name, values=(1, 2, 3), opened=None, **changes):
    opened = opened or await stub.Next(pb.Member(name=name))
    fields = {"member": name, "round": opened.id, "model": opened.model, "values": packed(np.array(values))}
    return (await stub.Submit(pb.Update(**fields | changes))).outcome


def test_unsound_and_second_votes_are_rejected_and_counted():
    async def scenario(site):
        tier, address = await site.tier(7)
        stub, opened = await site.stub(address), round_of(1)
        gathering = asyncio.ensure_future(tier.gather(opened, LONG))
        assert await vote(stub, "a") == pb.OUTCOME_ACCEPTED
        assert await vote(stub, "a", (9, 9, 9), opened) == pb.OUTCOME_ALREADY_VOTED
        assert await vote(stub, "b", round="other") == pb.OUTCOME_WRONG_ROUND
        assert await vote(stub, "c", model="other") == pb.OUTCOME_WRONG_MODEL
        assert await vote(stub, "d", (1, 2)) == pb.OUTCOME_WRONG_SHAPE
        assert await vote(stub, "e", (1, np.nan, 3)) == pb.OUTCOME_NOT_FINITE
        for name in "bfg":
            await vote(stub, name)
        assert {name: list(each) for name, each in (await gathering).items()} == {
            name: [1, 2, 3] for name in "abfg"
        }
        for outcome in ("already_voted", "wrong_round", "wrong_model", "wrong_shape", "not_finite"):
            assert site.counted("updates", outcome=outcome) == 1

    play(scenario)


def test_a_round_closes_without_the_late_but_never_without_half():
    async def scenario(site):
        tier, address = await site.tier(4)
        stub, opened = await site.stub(address), round_of(1)
        assert await tier.gather(opened, SHORT) is None
        await vote(stub, "a")
        await vote(stub, "b", (np.inf, 0, 0))
        assert await tier.gather(opened, SHORT) is None
        assert await vote(stub, "b") == pb.OUTCOME_ACCEPTED
        await stub.Next(pb.Member(name="late"))
        assert set(await tier.gather(opened, SHORT)) == {"a", "b"}
        assert await vote(stub, "late", opened=opened) == pb.OUTCOME_WRONG_ROUND
        assert site.counted("absences") == 1
        # Nobody waits again for one that has gone.
        updates, *_ = await asyncio.gather(
            tier.gather(round_of(2), 10 * LONG), vote(stub, "a"), vote(stub, "b")
        )
        assert set(updates) == {"a", "b"}

    play(scenario)


def test_a_certificate_is_one_vote_whatever_name_comes_with_it(tmp_path):
    issue(tmp_path)

    async def scenario(site):
        edge = load_credentials(tmp_path, Role.EDGE)
        tier, address = await site.tier(4, credentials=edge)
        stub, opened = await site.stub(address, load_credentials(tmp_path, Role.TERMINAL)), round_of(1)
        await tier.gather(opened, SHORT)
        assert await vote(stub, "a") == pb.OUTCOME_ACCEPTED
        assert await vote(stub, "b", opened=opened) == pb.OUTCOME_ALREADY_VOTED
        with pytest.raises(grpc.aio.AioRpcError, match="PERMISSION_DENIED"):
            await vote(await site.stub(address, edge), "c", opened=opened)

    play(scenario)


def test_a_terminal_cannot_vote_at_two_edges():
    async def scenario(site):
        cloud, address = await site.tier(2, Role.EDGE)
        first, second = [await site.stub(await site.edge(address, name, 2)) for name in ("first", "second")]
        gathering = asyncio.ensure_future(cloud.gather(round_of(1), LONG))
        await asyncio.gather(vote(first, "twice", (8, 8, 8)), vote(first, "a", (0, 0, 0)))
        await asyncio.gather(vote(second, "twice", (8, 8, 8)), vote(second, "b", (0, 0, 0)))
        assert sorted(update[0] for update in (await gathering).values()) == [0, 4]

    play(scenario)


def test_a_restarted_tier_gets_the_same_answer_again_without_a_new_one_being_made():
    async def scenario(site):
        tier, address = await site.tier(1)
        member = await site.enter_async_context(Upstream(Dialer(Role.EDGE), address, "a"))
        await tier.gather(round_of(1), SHORT)
        await member.submit((await member.next()).round, np.array([4, 5, 6]))
        await site.last_server.stop(None)
        asking = asyncio.ensure_future(member.next())
        tier, _ = await site.tier(1, port=int(address.rpartition(":")[2]))
        assert list((await tier.gather(round_of(1), LONG))["a"]) == [4, 5, 6]
        await tier.gather(round_of(2), SHORT)
        assert (await asking).round.number == 2

    play(scenario)
