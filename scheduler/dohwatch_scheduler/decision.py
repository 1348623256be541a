"""The scheduler's settings, its input and its output."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from dohwatch_scheduler.edges import EdgeView


class Policy(StrEnum):
    DPSA = "dpsa"
    DPSA_PAPER = "dpsa-paper"
    LOCAL = "local"
    EDGE = "edge"


@dataclass(frozen=True, slots=True)
class Settings:
    """A priority is a pure number, from times in milliseconds and work in windows."""

    policy: Policy = Policy.DPSA
    alpha: float = 1.0  # ms a window under dpsa; windows a ms under dpsa-paper
    beta: float = 1.0  # ms
    theta: float = 0.0


@dataclass(frozen=True, slots=True)
class Task:
    windows: int  # T_task
    nbytes: int  # D_task, both ways
    due: float  # now + D_max


class Reason(StrEnum):
    POLICY = "fixed policy"
    NO_EDGE = "no edge available"
    LOCAL_FASTER = "local is faster"
    EDGE_FASTER = "edge is faster"
    STEADY = "too close to switch"
    FREES_CPU = "frees the CPU for waiting requests"
    DEADLINE = "only this path meets the deadline"
    EDGE_FULL = "edge is full"
    LOW_PRIORITY = "priority not above theta"
    NO_TAIL = "nothing to offload"
    # An offload that was finished locally after all.
    EDGE_REFUSED = "edge refused"
    EDGE_LATE = "edge was late"
    EDGE_LOST = "edge was lost"


@dataclass(frozen=True, slots=True)
class Decision:
    edge: EdgeView | None  # None: run locally
    reason: Reason
    priority: float
    local_s: float
    edge_s: float | None  # None: no edge to compare with

    @property
    def placement(self) -> Literal["local", "edge"]:
        return "local" if self.edge is None else "edge"
