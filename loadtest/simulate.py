"""Simulates a fleet and sizes its edges: `python -m loadtest.simulate`."""

from argparse import ArgumentParser
from dataclasses import replace
from math import ceil

from dohwatch_scheduler.decision import Task
from dohwatch_scheduler.scheduler import MESSAGE_S, Offer, Scheduler
from loadtest.simulator import Outcome, Scenario, Simulation

SIZED_TO_MEET = 0.99
WINDOWS = 32  # a request


class LeastLoaded(Scheduler):
    """The obvious rule, for contrast: believe each report, and always take the emptiest edge."""

    def _offer(self, task: Task, now: float) -> Offer | None:
        edge = min(self._usable(), key=lambda edge: edge.others_s, default=None)
        return None if edge is None else Offer.of(edge, task, edge.others_s)


def request_s(scenario: Scenario) -> float:
    """What one request costs an edge."""
    return scenario.windows * scenario.edge_s + scenario.message_s


def busy(scenario: Scenario, share: float) -> Scenario:
    """The same fleet, asking for this share of its edges' capacity."""
    return replace(scenario, rate=share * scenario.edges / scenario.agents / request_s(scenario))


def fewest_edges(scenario: Scenario) -> tuple[int, Outcome]:
    """Enough for the edges to do all the work within the deadline."""
    edges = ceil(scenario.agents * scenario.rate * request_s(scenario))
    while True:
        outcome = Simulation(replace(scenario, edges=edges)).run()
        if (
            min(outcome.met(scenario.deadline_s), outcome.offload_share) >= SIZED_TO_MEET
            or edges > scenario.agents
        ):
            return edges, outcome
        edges = ceil(edges * 1.07)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--edges", type=int, default=20)
    parser.add_argument("--edge-capacity", type=float, default=20_000, help="windows a second, from /metrics")
    parser.add_argument("--agent-slowdown", type=float, default=50, help="of an agent against an edge")
    parser.add_argument("--deadline-ms", type=float, default=250)
    options = parser.parse_args()
    edge_s = 1 / options.edge_capacity
    local_s = edge_s * options.agent_slowdown
    fleet = Scenario(
        agents=options.agents,
        edges=options.edges,
        rate=1,
        windows=WINDOWS,
        deadline_s=options.deadline_ms / 1000,
        front_s=local_s / 4,
        local_s=local_s,
        edge_s=edge_s,
        delay_s=0.002,
        message_s=MESSAGE_S,
        seconds=3,
    )

    print(
        "| Demand / edge capacity | Choice of edge | Deadlines met | Refused | Offloaded | Returned |",
        end="",
    )
    print(" p99, ms | Longest less shortest queue, ms | Highest L_edge / L_max |\n|--:|---|" + "--:|" * 7)
    for share, scheduler in (
        (0.5, Scheduler),
        (0.8, Scheduler),
        (0.8, LeastLoaded),
        (1.5, Scheduler),
    ):
        outcome = Simulation(busy(fleet, share), scheduler).run()
        print(
            f"| {share:.0%} | {'dpsa' if scheduler is Scheduler else 'always the emptiest'} "
            f"| {outcome.met(fleet.deadline_s):.1%} | {outcome.shed / outcome.requests:.1%} "
            f"| {outcome.offload_share:.0%} "
            f"| {outcome.returned / outcome.requests:.1%} | {outcome.percentile_ms(99):.0f} "
            f"| {outcome.spread_ms:.0f} | {outcome.fullest:.2f} |"
        )

    print("\n| Agents | Flows a second each | Edge cores | Busy | p99, ms |\n" + "|--:" * 5 + "|")
    for agents, flows in ((100, 100), (100, 300), (1000, 30), (1000, 100), (1000, 300)):
        edges, outcome = fewest_edges(replace(fleet, agents=agents, rate=flows / fleet.windows))
        used = agents * flows / WINDOWS * request_s(fleet) / edges
        print(f"| {agents:,} | {flows} | {edges} | {used:.0%} | {outcome.percentile_ms(99):.0f} |")


if __name__ == "__main__":
    main()
