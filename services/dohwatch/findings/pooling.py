"""Evidence pooled over connections, per server and per client-server pair, in bounded memory.

One query looks like any small API call, and one tunnel poll like a look-up; many of them do not.

A server is an address, a port and the name that was asked for. The name is only compared, never
read: it keeps apart the sites on one address, and the destinations behind one proxy. Pooling only
ever moves a connection that is itself near the line, so the hosts behind one NAT address, and
sites on an address that hides their names, are not judged as one.
"""

from collections import OrderedDict
from collections.abc import Hashable
from math import sqrt
from typing import TypeVar

from msgspec import Struct

from dohwatch.findings.verdicts import ALONE, Pooled, Rule
from dohwatch_models.evidence import Scores, doubt
from dohwatch_models.features import MIN_JUDGED

MAX_TALLIES = 200_000  # of each kind; the one that has been quiet longest makes room

MIN_SHORT = 10  # connections that make a finding when none is long enough alone
AGREEMENT = 2.0  # logits by which the bar drops for the mean of very many connections
BEYOND_DOUBT = 3.0  # logits over the bar at which no neighbour can clear a connection
UNRELATED = -8.0  # the logit of a page load or a download
TUNNEL_SHARE = 0.1  # of a pair's DNS-like connections; below it, they are the model's usual errors


class _Server(Struct, gc=False):
    near: int = 0  # connections that are DNS or not far from it
    near_total: float = 0.0  # the sum of their logits
    near_doubt: float = 0.0  # and of the doubt that their shortness leaves
    near_judged: int = 0  # those of them that are long enough to judge
    far: int = 0  # the other connections
    far_judged: int = 0
    unrelated: int = 0  # those of them that are nothing like DNS


class _Pair(Struct, gc=False):
    near: int = 0
    tunnels: int = 0


Tally = TypeVar("Tally", _Server, _Pair)


class Pool:
    def __init__(self, rule: Rule, capacity: int = MAX_TALLIES) -> None:
        self._rule = rule
        self._capacity = capacity
        self._servers: OrderedDict[Hashable, _Server] = OrderedDict()
        self._pairs: OrderedDict[Hashable, _Pair] = OrderedDict()
        self.evictions = 0

    def add(self, client: Hashable, server: Hashable, scores: Scores) -> None:
        if not scores.records:
            return
        judged = scores.records >= MIN_JUDGED
        tally = self._servers.pop(server, None) or _Server()
        self._keep(self._servers, server, tally)
        if scores.dns < self._rule.leaning:
            tally.far += 1
            tally.far_judged += judged
            tally.unrelated += scores.dns < UNRELATED
            return
        tally.near += 1
        tally.near_total += scores.dns
        tally.near_doubt += doubt(scores.records)
        tally.near_judged += judged
        pair = self._pairs.pop((client, server), None) or _Pair()
        self._keep(self._pairs, (client, server), pair)
        pair.near += 1
        pair.tunnels += scores.tunnel >= self._rule.tunnel

    def about(self, client: Hashable, server: Hashable, scores: Scores, *, named: bool) -> Pooled:
        """What all the connections added so far say about one of them."""
        tally = self._servers.get(server)
        if tally is None or not scores.records or scores.dns < self._rule.leaning:
            return ALONE
        resolver = not_resolver = tunnel = ""
        # Without a name, the connections that are nothing like DNS may be another site's.
        outvoted = tally.far - (0 if named else tally.unrelated) > tally.near
        enough = tally.near >= MIN_SHORT or tally.near_judged >= 2
        if enough and not outvoted and tally.near_total / tally.near >= self._bar(tally):
            resolver = f"{tally.near:,} connections to this server look like DNS together"
        elif outvoted and tally.far_judged and scores.dns < self._rule.dns + BEYOND_DOUBT:
            not_resolver = "most connections to this server are plainly not DNS"
        pair = self._pairs.get((client, server))
        if (
            pair
            and scores.tunnel >= self._rule.tunnel
            and pair.tunnels >= max(MIN_SHORT, TUNNEL_SHARE * pair.near)
        ):
            tunnel = f"{pair.tunnels:,} connections from this client look like a tunnel together"
        return Pooled(resolver, not_resolver, tunnel)

    def _bar(self, tally: _Server) -> float:
        """For the mean logit: one connection's own bar, falling as more of them agree."""
        chance = 1 / sqrt(tally.near)
        return self._rule.dns + chance * tally.near_doubt / tally.near - (1 - chance) * AGREEMENT

    def _keep(self, tallies: OrderedDict[Hashable, Tally], key: Hashable, tally: Tally) -> None:
        tallies[key] = tally
        if len(tallies) > self._capacity:
            tallies.popitem(last=False)
            self.evictions += 1
