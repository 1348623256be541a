"""`dohwatch demo`."""

from pathlib import Path

from dohwatch.cli.options import DEFAULT_MODEL, Model
from dohwatch.cli.output import notice

CAPTURE = Path(__file__).parent.parent / "demo.pcap.gz"


def demo(model: Model = DEFAULT_MODEL) -> None:
    """Find encrypted DNS and a tunnel in a shipped capture, through an agent and an edge."""
    from dohwatch.agent.server import AgentSettings
    from dohwatch.cli.pair import running_pair
    from dohwatch.cli.summary import show_findings
    from dohwatch.client import AsyncClient
    from dohwatch.runtime import process
    from dohwatch.scanning.captures import Scan
    from dohwatch_models.bundle import load
    from dohwatch_scheduler.decision import Policy, Settings

    async def scan() -> None:
        # On an idle machine `dpsa` would rightly keep so little work local, and the edge would not be seen.
        settings = AgentSettings(model, scheduling=Settings(Policy.EDGE))
        async with running_pair(settings) as url, AsyncClient(url) as client:
            report = await client.scan(CAPTURE, all=True)
        found = (row for row in report.results if row.verdict in ("dns", "tunnel"))
        show_findings(found, lambda: report.coverage)
        offloaded = sum(row.placement == "edge" for row in report.results)
        print("", *report.coverage.lines(), sep="\n")
        print(
            f"Placement: the edge ran the model's tail for {offloaded} of {len(report.results)} connections, "
            "from activations alone; the agent did the rest."
        )
        print("\nNext: dohwatch scan YOUR.pcap")

    notice("starting an agent and an edge on loopback, and posting a capture recorded from real software")
    Scan(load(model)).report()  # an empty one, so that a first run compiles everything side by side
    process.run(scan)
