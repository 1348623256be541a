"""A running agent's findings and marks, with the methods that `StateFolders` has for those on disk."""

from typing import TypeVar, cast
from urllib.parse import quote

from msgspec.json import encode

from dohwatch.client import AgentError, Client, _Post, _reaching, _read
from dohwatch.detect.finding import FindingRow, Summary
from dohwatch.detect.finding_filter import MAX_LIMIT, FindingFilter
from dohwatch.detect.lists import Sanctions
from dohwatch.detect.marks import FindingMarking, Mark, MarkList, WideMarking

Answer = TypeVar("Answer")


class AgentFindings(Client):
    def select(self, wanted: FindingFilter) -> Summary:
        parameters = wanted._replace(limit=wanted.limit or MAX_LIMIT).parameters()
        summary = self._ask("GET", "findings", Summary, **parameters)
        if not summary.findings and self._ask("GET", "watching", object) is None:
            # An empty list would read as a clean network.
            raise AgentError("that agent has no findings, since it was started without --interface")
        return summary

    def sanctions(self) -> Sanctions:
        return self._ask("GET", "sanctions", Sanctions)

    def marks(self) -> list[Mark]:
        return self._ask("GET", "marks", MarkList, pairs="true").marks

    def mark_finding(self, id_: str, marking: FindingMarking) -> FindingRow:
        return self._ask("POST", f"findings/{quote(id_, '')}", FindingRow, marking)

    def mark_widely(self, marking: WideMarking) -> Mark:
        return self._ask("POST", "marks", Mark, marking)

    def remove_mark(self, id_: str) -> None:
        self._ask("DELETE", f"marks/{quote(id_, '')}", type(None))

    def _ask(
        self, method: str, path: str, kind: type[Answer], body: object = None, /, **query: str
    ) -> Answer:
        post = _Post(encode(body), {"Content-Type": "application/json"}) if body else _Post(b"", {})
        with _reaching(self._http.base_url):
            reply = self._http.request(
                method, path, params=query, content=cast(bytes, post.content), headers=post.headers
            )
        return cast(Answer, None) if reply.status_code == 204 else _read(reply, kind, post)
