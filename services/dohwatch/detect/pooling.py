"""Evidence pooled over connections, per server and per client-server pair, in bounded memory.

One query looks like any small API call, and one tunnel poll like a look-up; many of them do not.

Pooling adds alarms and never removes one, or a tunnel could hide behind a few downloads. It moves only a
connection that is itself near the line, so the hosts behind one NAT address, and the sites on an address
that hides their names, are not judged as one.
"""

from collections import OrderedDict
from collections.abc import Hashable
from math import sqrt
from typing import Any, TypeVar

from msgspec import Struct, msgpack

from dohwatch.detect.verdicts import ALONE, Pooled, Rule
from dohwatch_models.assessment import LEAN, UNRELATED
from dohwatch_models.evidence import Scores, doubt
from dohwatch_models.features import MIN_JUDGED

MAX_TALLIES = 200_000  # of each kind; the one that has been quiet longest makes room

MIN_SHORT, MIN_LONG = 10, 3  # connections that make a finding, by whether each is long enough to judge
AGREED = 0.3  # the logit that the mean of very many connections must reach: a little over even odds
_CHANCE_OF_MANY = 0.65  # few servers get many small connections, so fewer can be mistaken
_RELIEF_OF_FEW = 0.5  # logits
# A connection of this many records, this many logits past the bar, vouches for its client's others.
_SURE_RECORDS, _SURE_LOGITS = 2 * MIN_JUDGED, 2.0
# Of a pair's DNS-like connections, by whether many or only a few look like a tunnel. Below it, they are
# the model's usual errors.
SHARE_OF_MANY, SHARE_OF_FEW = 1 / 10, 1 / 3
_KINDS = 61  # bits in a tally's `kinds`
# What a day leaves of a tally: a share that halves it in a week, and so few that a new use soon outvotes it.
KEPT_A_DAY, MOST_KEPT = 0.9, 200
_WEEK = 7


class _Server(Struct, gc=False):
    near: int = 0  # connections that are DNS or not far from it
    near_total: float = 0.0  # the sum of their logits
    near_doubt: float = 0.0  # and of the doubt that their shortness leaves
    near_judged: int = 0  # those of them that are long enough to judge
    far: int = 0  # the other connections
    unrelated: int = 0  # those of them that are nothing like DNS
    kinds: int = 0  # a bit for what each near connection asks, so that those that ask the same set one
    answers: int = 0  # likewise for what it is answered


class _Pair(Struct, gc=False):
    near: int = 0
    tunnels: int = 0
    sure: int = 0


Tally = TypeVar("Tally", _Server, _Pair)


class Pool:
    def __init__(self, rule: Rule, capacity: int = MAX_TALLIES) -> None:
        self.rule = rule
        self._capacity = capacity
        self._servers: OrderedDict[Hashable, _Server] = OrderedDict()
        self._pairs: OrderedDict[Hashable, _Pair] = OrderedDict()
        self.evictions = 0

    def add(self, client: Hashable, server: Hashable, scores: Scores) -> None:
        if not scores.records:
            return
        if scores.dns < self.rule.leaning:
            self.add_far(server, scores.dns)
            return
        tally = self._touch(self._servers, server, _Server)
        tally.near += 1
        tally.near_total += scores.dns
        tally.near_doubt += doubt(scores.records)
        tally.kinds |= 1 << scores.asked % _KINDS
        tally.answers |= 1 << scores.answered % _KINDS
        tally.near_judged += scores.records >= MIN_JUDGED
        pair = self._touch(self._pairs, (client, server), _Pair)
        pair.near += 1
        pair.tunnels += self.rule.looks_like_tunnel(scores)
        pair.sure += scores.records >= _SURE_RECORDS and scores.dns >= self.rule.dns + _SURE_LOGITS

    def add_far(self, server: Hashable, dns: float) -> None:
        """All that `add` needs of a connection that does not lean towards DNS, as most do not."""
        tally = self._touch(self._servers, server, _Server)
        tally.far += 1
        tally.unrelated += dns < UNRELATED

    def about(self, client: Hashable, server: Hashable, scores: Scores, *, named: bool) -> Pooled:
        """What all the connections added so far say about one of them."""
        tally = self._servers.get(server)
        if tally is None or not scores.records or scores.dns < self.rule.leaning:
            return ALONE
        resolver = tunnel = ""
        # Without a name, the connections that are nothing like DNS may be another site's.
        outvoted = tally.far - (0 if named else tally.unrelated) > tally.near
        enough = tally.near >= MIN_SHORT or tally.near_judged >= MIN_LONG
        pair = self._pairs.get((client, server)) or _Pair()
        if enough and not outvoted and tally.near_total / tally.near >= self._bar(tally):
            resolver = f"{tally.near:,} connections to this server look like DNS together"
        elif pair.sure and not outvoted:
            resolver = "another connection between this client and server is clearly DNS"
        share = SHARE_OF_MANY if pair.tunnels >= MIN_SHORT else SHARE_OF_FEW
        tunnelling = pair.tunnels >= max(MIN_LONG, share * pair.near)
        if tunnelling and self.rule.looks_like_tunnel(scores, LEAN):
            tunnel = f"{pair.tunnels:,} connections from this client look like a tunnel together"
        return Pooled(resolver, tunnel)

    def fade(self, days: range) -> None:
        """Let these days pass, since addresses change hands. Means and shares stay as they are."""
        share = KEPT_A_DAY ** len(days)
        # Each kind is forgotten on one day of the week, and a resolver soon shows it again.
        weekdays = {day % _WEEK for day in days[:_WEEK]}
        remembered = sum(1 << kind for kind in range(_KINDS) if kind % _WEEK not in weekdays)
        for key, tally in list(self._servers.items()):
            kept = share * min(MOST_KEPT / (tally.near + tally.far), 1)
            near, tally.far = int(tally.near * kept), int(tally.far * kept)
            tally.near_judged, tally.unrelated = int(tally.near_judged * kept), int(tally.unrelated * kept)
            left = near / (tally.near or 1)
            tally.near = near
            tally.near_total *= left
            tally.near_doubt *= left
            tally.kinds, tally.answers = (
                (bits & remembered or bits & -bits) if near else 0 for bits in (tally.kinds, tally.answers)
            )
            if not (near or tally.far):
                del self._servers[key]
        for key, pair in list(self._pairs.items()):
            kept = share * min(MOST_KEPT / pair.near, 1)
            pair.near, pair.tunnels = int(pair.near * kept), int(pair.tunnels * kept)
            pair.sure = int(pair.sure * kept)
            if not pair.near:
                del self._pairs[key]

    def state(self) -> bytes:
        """The tallies, quietest first. Clients and servers must be tuples of plain values."""
        return msgpack.encode((dict(self._servers.items()), dict(self._pairs.items())))

    def restore(self, state: bytes) -> None:
        """Take up the tallies of `state`. Raises `msgspec.DecodeError` if it is damaged."""
        servers, pairs = msgpack.decode(state, type=tuple[dict[Any, _Server], dict[Any, _Pair]])
        for tally in servers.values():
            tally.answers = tally.answers or tally.kinds  # 0.2.0 kept one set for both
        self._servers, self._pairs = OrderedDict(servers), OrderedDict(pairs)

    def _bar(self, tally: _Server) -> float:
        """For the mean logit: one connection's own bar, falling as more of them agree.

        A resolver is asked many things, and repeats each in its answer. A health check, an API's one path
        or a collector's "ok" proves no more by repetition.
        """
        variety = min(tally.kinds.bit_count(), tally.answers.bit_count())
        chance, short = 1 / sqrt(variety), tally.near_doubt / tally.near
        if tally.near < MIN_SHORT:  # a handful agree by chance: one page load opens that many
            return self.rule.dns + chance * short - (1 - chance) * _RELIEF_OF_FEW
        chance *= _CHANCE_OF_MANY
        return chance * (self.rule.dns + chance * short) + (1 - chance) * min(self.rule.dns, AGREED)

    def _touch(self, tallies: OrderedDict[Hashable, Tally], key: Hashable, kind: type[Tally]) -> Tally:
        """The key's tally, new if need be, as the last to be forgotten."""
        if tally := tallies.get(key):
            tallies.move_to_end(key)
            return tally
        tally = tallies[key] = kind()
        if len(tallies) > self._capacity:
            tallies.popitem(last=False)
            self.evictions += 1
        return tally
