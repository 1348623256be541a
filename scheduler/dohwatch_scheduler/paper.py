"""DPSA as printed: equations 23 to 28 of Qin et al., with units chosen where the paper names none.

It ignores queues and the deadline, gives the most urgent task the lowest priority, compares seconds with a
rate, and never lowers L_edge. It is kept as the baseline that `dpsa` is measured against.
"""

from dohwatch_scheduler.decision import Decision, Reason, Settings, Task
from dohwatch_scheduler.edges import EdgeView

MS = 1000.0


def decide(task: Task, edge: EdgeView, local_capacity: float, settings: Settings, now: float) -> Decision:
    tolerated_ms = (task.due - now) * MS
    network_ms = edge.link.delay_s * MS
    priority = tolerated_ms / task.windows * settings.alpha + 1 / network_ms * settings.beta  # 23
    local_s = task.windows / local_capacity  # 24
    compute_s = task.windows / edge.report.capacity
    edge_s = edge.link.seconds(task.nbytes) + compute_s  # 25
    if not edge_s < local_s:  # 26, a condition at a time
        reason = Reason.LOCAL_FASTER
    elif not edge.paper_load_s + compute_s <= edge.report.limit:  # 28
        reason = Reason.EDGE_FULL
    elif not priority > settings.theta:
        reason = Reason.LOW_PRIORITY
    else:
        edge.paper_load_s += compute_s  # 27
        return Decision(edge, Reason.EDGE_FASTER, priority, local_s, edge_s)
    return Decision(None, reason, priority, local_s, edge_s)
