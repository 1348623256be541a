from random import Random

from dohwatch_scheduler.decision import Policy, Settings
from dohwatch_scheduler.edges import EdgeView, Load
from dohwatch_scheduler.scheduler import Scheduler
from dohwatch_scheduler.work_queue import WorkQueue

NOW = 100.0


def edge(name="edge", *, capacity=4000.0, load=0, gamma_s=0.5, delay_s=0.002, bytes_per_s=None):
    view = EdgeView(name)
    view.link.observe(0, delay_s, NOW)
    if bytes_per_s:
        view.link.observe(1000, delay_s + 1000 / bytes_per_s, NOW)
    view.answered(Load(load, capacity, gamma_s), NOW)
    view.usable = True
    return view


def scheduler(*edges, policy=Policy.DPSA, local_capacity=1000.0, **settings):
    made = Scheduler(Settings(policy, **settings), WorkQueue(1e-5), WorkQueue(1 / local_capacity), Random(0))
    made.edges = {view.name: view for view in edges}
    return made
