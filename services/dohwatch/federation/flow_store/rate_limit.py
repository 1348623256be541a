"""Limits how fast connections enter the store, so that one more of them changes at most two rows.

The trainer's noise rests on that. A connection that takes the last place of a second must keep out one of its
own kind, or two kinds would each gain and lose a row. And it must take a place only once, however often it
comes.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable

from dohwatch.federation.flow_store.store import CORRECTED, Ends, Kept, room_of

A_SECOND = 1000  # of each kind. More would cost the agent's core more than they are worth


class RateLimiter:
    def __init__(self, capacity: int, held: Iterable[tuple[int, str | bytes]]) -> None:
        """`held` is the kind and identity of each connection in the store, oldest first."""
        self.skipped = 0
        self._capacity = capacity
        self._second = 0
        self._taken: Counter[int] = Counter()
        self._held: defaultdict[int, OrderedDict[int, None]] = defaultdict(OrderedDict)
        self._picks: dict[tuple[int, ...], set[tuple[object, ...]]] = {}
        for kind, identity in held:
            self._hold(kind, hash(identity))

    def use_corrections(self, corrections: Iterable[Ends]) -> None:
        picks: defaultdict[tuple[int, ...], set[tuple[object, ...]]] = defaultdict(set)
        for ends in corrections:
            given = tuple(at for at, end in enumerate(ends) if end is not None)
            picks[given].add(tuple(ends[at] for at in given))
        self._picks = picks

    def admits(self, connection: Kept, now: float) -> bool:
        if int(now) != self._second:
            self._second, self._taken = int(now), Counter()
        ends = connection.ends
        corrected = any(tuple(ends[at] for at in given) in own for given, own in self._picks.items())
        kind = CORRECTED if corrected else connection.hint.kind
        if self._taken[kind] == A_SECOND:
            self.skipped += 1
            return False
        identity = hash(ends.community_id or connection.opening)
        if any(identity in own for own in self._held.values()):
            return False
        self._taken[kind] += 1
        self._hold(kind, identity)
        return True

    def _hold(self, kind: int, identity: int) -> None:
        own = self._held[kind]
        own[identity] = None
        if len(own) > room_of(kind, self._capacity):
            own.popitem(last=False)
