"""Which clients may use which resolvers. It silences ordinary DNS, never a tunnel."""

from collections.abc import Container, Iterable

from dohwatch.detect.matching import Matcher, Selector
from dohwatch.detect.result import Connection


class AllowList:
    def __init__(self, rules: Iterable[Selector] = ()) -> None:
        self.rules = tuple(rules)
        self._matcher = Matcher((rule, rule) for rule in self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    def allows(self, row: Connection, proxies: Container[str] = ()) -> bool:
        return bool(self._matcher.covering(row, proxies))
