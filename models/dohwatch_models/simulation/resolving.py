"""The sizes of DNS messages, as one client and one resolver word them."""

from random import Random

from dohwatch_models.simulation.draw import near, size, spread, weighted
from dohwatch_models.simulation.exchange import Exchange

_HEADER, _QUESTION, _RECORD, _OPT, _OPTION = 12, 6, 12, 11, 4
_ADDRESSES = {1: 50, 2: 20, 3: 5, 4: 14, 6: 4, 8: 6, 12: 1}
_DATA = {"A": 4, "AAAA": 16}
_HAVE_TYPE = {"A": 0.96, "AAAA": 0.45, "HTTPS": 0.2, "PTR": 0.6, "key": 0.85, "other": 0.7}
_JSON_FRAME, _JSON_RECORD = 100, 42
_RANDOM_PADDING = -1


def _padded(rng: Random, length: int, block: int) -> int:
    if block == _RANDOM_PADDING:
        return length + _OPTION + rng.randint(0, 96)
    return -(-(length + _OPTION) // block) * block if block else length


class Name:
    """A host name, with what stays the same over all the types that are asked of it."""

    def __init__(self, rng: Random, length: int, aliased: float = 0.42, missing: float = 0.04) -> None:
        self.length, self.asked = length, False
        self.missing = rng.random() < missing
        self.aliases: list[int] = []
        while rng.random() < aliased and len(self.aliases) < 4:
            self.aliases.append(size(rng, 10, 52))
        self.addresses = weighted(rng, _ADDRESSES)
        self.authority = rng.randint(34, 72)
        self.unsigned = rng.random()
        self.has = {kind for kind, share in _HAVE_TYPE.items() if rng.random() < share}


class Resolving:
    def __init__(self, rng: Random, http: bool, padded: float, browser: bool = False) -> None:
        """`padded` is the chance that a client which can pad its queries does.

        A `browser` and its public resolver both pad as RFC 8467 recommends.
        """
        self._rng = rng
        self.method = weighted(rng, {"POST": 6, "GET": 3, "JSON": 1.6}) if http else "framed"
        self._edns = rng.random() < 0.75
        self._options = weighted(rng, {0: 7, 8: 2, 12: 1}) * self._edns
        self._block = weighted(rng, {128: 8, 64: 0.8, 256: 0.9, _RANDOM_PADDING: 0.3})
        self._block *= self._edns and rng.random() < padded
        pads = self._block or (self._edns and rng.random() < 0.1)
        self._answer_block = weighted(rng, {0: 5, 468: 7, 128: 1.2, 64: 0.3, _RANDOM_PADDING: 0.4})
        self._answer_block *= bool(pads)
        # Of names, if signatures are sent.
        self._signed = weighted(rng, {0.0: 8, 0.2: 1, 0.6: 1}) * self._edns
        self._compresses = rng.random() < 0.82
        self._lists_servers = weighted(rng, {0.0: 8, 0.3: 1, 1.0: 1})
        self._hash = 75 * (self.method == "POST" and rng.random() < 0.1)  # as dnscrypt-proxy adds
        self._commented = weighted(rng, {0.0: 5, 0.4: 4})
        self._zips = rng.random() < 0.2
        self._miss_share, self._miss_ms = rng.uniform(0.02, 0.7), spread(rng, 8, 400)
        if browser:
            self.method, self._hash = weighted(rng, {"POST": 3, "GET": 1}), 0
            self._edns, self._block, self._signed = True, 128, 0
            self._answer_block = weighted(rng, {468: 8, 128: 0.5, 0: 1.5})

    def lookup(self, wait: float, in_turn: bool, name: Name, kind: str, signed: bool = False) -> Exchange:
        rng = self._rng
        records = [(name.length, alias) for alias in name.aliases]
        owner = name.aliases[-1] if name.aliases else name.length
        if denied := name.missing or kind not in name.has:
            records.append((10, name.authority))
        elif kind == "key":
            records += [(owner, rng.choice((68, 136, 264, 410)))] * rng.randint(1, 3)
        elif kind == "PTR":
            records.append((owner, size(rng, 12, 60)))
        elif kind in _DATA:
            records += [(owner, _DATA[kind])] * name.addresses
        else:
            records += [(owner, size(rng, 12, 130)) for _ in range(1 if kind == "HTTPS" else name.addresses)]
        if rng.random() < self._lists_servers:
            records += [(10, name.authority // 3)] * (2 + 2 * (name.authority % 2))
        if signed or name.unsigned < self._signed:
            # A denial needs its proofs signed too.
            signatures = 1 + len(name.aliases) + denied * rng.randint(1, 3)
            records += [(owner, rng.choice((95, 160, 290)))] * signatures
        missed = not name.asked and rng.random() < self._miss_share
        service = min(near(rng, self._miss_ms, 0.9), 2000) if missed else 0
        return self.exchange(wait, in_turn, name.length, records, service, repeated=name.asked)

    def exchange(
        self,
        wait: float,
        in_turn: bool,
        name: int,
        records: list[tuple[int, int]],
        service: float,
        repeated: bool = False,
    ) -> Exchange:
        """`records` holds the length of each one's owner and data."""
        rng = self._rng
        if self.method == "JSON":
            answer = _JSON_FRAME + name + sum(_JSON_RECORD + owner + max(data, 12) for owner, data in records)
            answer += (rng.random() < self._commented) * rng.randint(38, 46) + rng.randint(
                0, 2 * len(records)
            )
            if self._zips:  # the name is said several times, and gzip keeps one
                answer = _JSON_FRAME + name + round(0.3 * (answer - name) + rng.gauss(0, 2))
            return Exchange(wait, in_turn, 0, answer, service, name + 13, repeated=repeated)
        bare = _HEADER + name + _QUESTION + _OPT * self._edns
        query = _padded(rng, bare + self._options, self._block)
        answer = bare + sum(_RECORD + data + (0 if self._compresses else owner) for owner, data in records)
        answer = _padded(rng, answer, self._answer_block)
        if self.method == "GET":
            return Exchange(wait, in_turn, 0, answer, service, 5 + (4 * query + 2) // 3, repeated=repeated)
        prefix = 2 * (self.method == "framed")
        return Exchange(wait, in_turn, query + prefix, answer + prefix, service, self._hash)
