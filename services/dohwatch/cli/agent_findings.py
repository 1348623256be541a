"""A running agent's findings and marks, with the methods that `StateFolders` has for those on disk."""

from urllib.parse import quote

from dohwatch.client import AgentError, Client
from dohwatch.detect.finding import FindingRow, Summary
from dohwatch.detect.finding_filter import MAX_LIMIT, FindingFilter
from dohwatch.detect.lists import Sanctions
from dohwatch.detect.marks import FindingMarking, Mark, MarkList, WideMarking


class AgentFindings(Client):
    def select(self, wanted: FindingFilter) -> Summary:
        parameters = wanted._replace(limit=wanted.limit or MAX_LIMIT).parameters()
        summary = self.request("GET", "findings", Summary, **parameters)
        if not summary.findings and self.request("GET", "watching", object) is None:
            # An empty list would read as a clean network.
            raise AgentError("that agent has no findings, since it was started without --interface")
        return summary

    def sanctions(self) -> Sanctions:
        return self.request("GET", "sanctions", Sanctions)

    def marks(self) -> list[Mark]:
        return self.request("GET", "marks", MarkList, pairs="true").marks

    def mark_finding(self, id_: str, marking: FindingMarking) -> FindingRow:
        return self.request("POST", f"findings/{quote(id_, '')}", FindingRow, marking)

    def mark_widely(self, marking: WideMarking) -> Mark:
        return self.request("POST", "marks", Mark, marking)

    def remove_mark(self, id_: str) -> None:
        self.request("DELETE", f"marks/{quote(id_, '')}", type(None))
