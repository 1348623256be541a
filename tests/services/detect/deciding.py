import numpy as np

from dohwatch.detect.names import NO_NAME_EVIDENCE
from dohwatch.detect.result import Result
from dohwatch.detect.verdicts import ALONE
from dohwatch_models.evidence import EVIDENCE


def decided(rule, scores, names=NO_NAME_EVIDENCE, pooled=ALONE, quic=False, flags=0):
    (decision,) = rule.decide(np.array([tuple(scores)], EVIDENCE), [quic], [flags], [names], [pooled])
    return Result(None, *decision, "")
