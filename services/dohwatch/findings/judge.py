"""Judges flows one by one, as `classify` and `/classify` do."""

from collections.abc import Sequence
from dataclasses import dataclass

from dohwatch.findings.names import Resolvers
from dohwatch.findings.result import Result
from dohwatch.findings.verdicts import Rule, Scores
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.errors import InputError
from dohwatch_flows.flow import Flow
from dohwatch_models.evidence import weigh
from dohwatch_models.features import Floats, Windows
from dohwatch_models.split import SplitModel


@dataclass(frozen=True, slots=True)
class Prepared:
    flows: Sequence[Flow]
    windows: Windows


class Judge:
    """`prepare` and `conclude` are apart so that the windows can be scored anywhere in between."""

    def __init__(self, model: SplitModel, resolvers: Resolvers | None = None) -> None:
        self.model = model
        self.resolvers = resolvers or Resolvers()
        self.rule = Rule(model.manifest.thresholds)

    def prepare(self, flows: Sequence[Flow]) -> Prepared:
        if any(flow.sizes is None for flow in flows):
            raise InputError(f"model {self.model.name!r} reads `sizes`, but a flow has only `stats`")
        return Prepared(flows, self.model.windows(FlowBatch.of(flows)))

    def conclude(self, prepared: Prepared, scores: Floats) -> list[Result]:
        evidence = weigh(prepared.windows, scores, len(prepared.flows)).tolist()
        return [self._result(flow, Scores(*row)) for flow, row in zip(prepared.flows, evidence, strict=True)]

    def classify(self, flows: Sequence[Flow]) -> list[Result]:
        prepared = self.prepare(flows)
        return self.conclude(prepared, self.model.score(prepared.windows))

    def _result(self, flow: Flow, scores: Scores) -> Result:
        quic = flow.transport == "quic"
        alpn = (flow.alpn,) if isinstance(flow.alpn, str) else tuple(flow.alpn or ())
        clue = self.resolvers.clue(flow.sni, alpn, flow.server_port, quic)
        return Result(flow.id, *self.rule.decide(scores, quic, clue), self.model.name)
