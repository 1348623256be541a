"""Takes a batch of windows down the path that the scheduler picks, and back to the local one if need be."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic

from dohwatch.inference.fleet import Fleet
from dohwatch.inference.runner import Activations, TailRunner
from dohwatch.inference.wire import window_bytes
from dohwatch_models.features import Floats
from dohwatch_models.split import SplitModel
from dohwatch_scheduler.decision import Decision, Reason, Task
from dohwatch_scheduler.scheduler import Scheduler


class Dispatcher:
    def __init__(self, scheduler: Scheduler, runner: TailRunner, fleet: Fleet) -> None:
        self.scheduler = scheduler
        self.runner = runner
        self.fleet = fleet
        self.windows: Counter[tuple[str, Reason]] = Counter()  # finished, by placement and reason

    def enhance(
        self,
        model: SplitModel,
        activations: Activations,
        due: float,
        done: Callable[[Floats, Decision], None],
        failed: Callable[[Exception], None],
    ) -> None:
        """Later, and once, calls `done` with f_enhance and how it was really placed, or `failed`."""
        now = monotonic()
        task = Task(len(activations), len(activations) * window_bytes(model), due)
        decision = self.scheduler.place(task, now)
        job = _Job(self, model, activations, due, decision, done, failed)
        if decision.edge is None:
            self.runner.submit(job, due)
        else:
            patience_s = self.scheduler.patience_s(task, decision, now)
            self.fleet.links[decision.edge.name].send(job, patience_s)


@dataclass(slots=True)
class _Job:
    dispatcher: Dispatcher
    model: SplitModel
    activations: Activations
    due: float
    decision: Decision
    deliver: Callable[[Floats, Decision], None]
    failed: Callable[[Exception], None]

    def done(self, enhanced: Floats) -> None:
        self.dispatcher.windows[self.decision.placement, self.decision.reason] += len(self.activations)
        # An error must stop here: the runner or the link has other jobs to deliver.
        try:
            self.deliver(enhanced, self.decision)
        except Exception as error:
            self.failed(error)

    def returned(self, reason: Reason) -> None:
        self.decision = replace(self.decision, edge=None, reason=reason)
        self.dispatcher.runner.submit(self, self.due)
