"""What is timed: each feature, the interface that it goes through, and its input."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from dohwatch_flows.live.worker import LOOK_EVERY_S
from harness.live_link import WATCHED, chunks_of, own_network, replay, settled
from harness.processes import SCRIPTS, Process, children, dohwatch, metrics, usage, wait_for
from loadtest.everything.plain_dns import RESOLVER
from loadtest.scan import Cost, cost

PACKETS, FLOWS, EXAMPLES = 200_000, 20_000, 1_500  # in a usual input
CONNECTIONS, FINDINGS, BLANK_LINES = 8_000, 1_500, 2_000_000
UPLOADED_PACKETS = 15_000  # so that the largest multiple is within an agent's limit
FEWEST_EXAMPLES = 500
_LIVE_RATE = 200_000


@dataclass(frozen=True)
class Feature:
    name: str
    run: Callable[[Path], Cost]
    input: str  # one of `inputs.MAKERS`
    usual: int
    least: int = 1

    @property
    def title(self) -> str:
        return f"{self.name} | {self.input}"


def _command(words: str, given: Path, url: str = "") -> Cost:
    with TemporaryDirectory() as folder:
        names = {"IN": str(given), "OUT": f"{folder}/out", "URL": url}
        return cost([str(SCRIPTS / "dohwatch"), *(names.get(word, word) for word in words.split())])


def _python(code: str, given: Path, url: str = "") -> Cost:
    imports = "from dohwatch.client import Client" if "Client" in code else ""
    return cost([sys.executable, "-c", f"import dohwatch; {imports}\nIN, URL = {(str(given), url)}\n{code}"])


def _service_cost(agent: Process) -> tuple[float, float]:
    cpu_s, mib = zip(*map(usage, [agent.popen.pid, *children(agent)]), strict=True)
    return sum(cpu_s), sum(mib)


def _served(client: Callable[[Path, str], Cost], given: Path) -> Cost:
    """The client's cost, and the agent's from when it was ready."""
    with dohwatch("agent", "--port", 0) as agent:
        metrics(agent.address)
        before_s, _ = _service_cost(agent)
        own = client(given, agent.address)
        after_s, mib = _service_cost(agent)
    return Cost(own.cpu_s + after_s - before_s, own.wall_s, own.peak_mib + mib)


def _live(options: str, given: Path) -> Cost:
    with (
        own_network(),
        TemporaryDirectory() as state,
        dohwatch("agent", "--port", 0, "--state", state, *options.replace("IN", WATCHED).split()) as agent,
    ):
        metrics(agent.address)
        before_s, _ = _service_cost(agent)
        sent = replay(chunks_of(given), _LIVE_RATE)
        settled(agent, sent)
        time.sleep(2 * LOOK_EVERY_S)  # by when the worker has handed over all that it holds
        wait_for(lambda: not metrics(agent.address)["dohwatch_live_queued_slices"], "the last slices")
        after_s, mib = _service_cost(agent)
    return Cost(after_s - before_s, sent / _LIVE_RATE, mib)


def _name(words: str) -> str:
    return "`" + " ".join(word for word in words.split() if word not in ("IN", "OUT", "URL")) + "`"


def _watching(given: str, usual: int = PACKETS, options: str = "") -> Feature:
    words = f"--interface IN {options}"
    return Feature(_name(f"agent {words}"), partial(_live, words), given, usual)


def _cli(words: str, given: str = "mixed", usual: int = PACKETS, least: int = 1) -> Feature:
    run = partial(_served, partial(_command, words)) if "URL" in words else partial(_command, words)
    return Feature(_name(words), run, given, usual, least)


def _api(code: str, given: str = "mixed", usual: int = PACKETS) -> Feature:
    name = "`" + code.replace("IN", "...").replace("URL", "") + "`"
    run = partial(_served, partial(_python, code)) if "URL" in code else partial(_python, code)
    return Feature(name, run, given, usual)


_SHAPES = ("QUIC only", "tiny flows", "all DoH", "six wrappers", "TZSP", "two halves", "gzip", "zstd", "lz4")
_OTHER_RESOLVER = RESOLVER.replace(".53", ".54")  # so that every client bypasses it
FEATURES = [
    _cli("scan IN"),
    *(_cli("scan IN", shape) for shape in _SHAPES),
    _cli("scan IN", "plain DNS"),
    _cli(f"scan IN --own-resolvers {_OTHER_RESOLVER}", "plain DNS"),
    *(_cli("scan IN", shape, CONNECTIONS) for shape in ("many clients", "many servers")),
    _cli("scan IN --format jsonl", "many servers", CONNECTIONS),
    _cli(f"scan IN --own-resolvers {RESOLVER}", "many servers", CONNECTIONS),
    _cli("scan IN --eve OUT", "many clients", CONNECTIONS),
    _cli("scan IN --report OUT", "many clients", CONNECTIONS),
    *(_cli(f"scan IN --all --format {form}", "tiny flows") for form in ("table", "jsonl", "csv")),
    _cli("scan IN --report OUT", "tiny flows"),
    _cli("scan IN --model paper"),
    _cli("scan IN --model trees"),
    _cli("scan IN --model trees", "tiny flows"),
    _cli("extract IN --host 10.0.0.0/20 -w OUT"),
    _cli("findings list --state IN --format jsonl", "findings", FINDINGS),
    *(
        _cli(f"findings export --state IN --format {form}", "findings", FINDINGS)
        for form in ("nftables", "suricata")
    ),
    _cli("flows IN"),
    _cli("flows IN --format csv"),
    _cli("flows IN --dohlyzer", "tiny flows"),
    _cli("flows IN --dohlyzer --format jsonl", "tiny flows"),
    *(_cli(f"classify IN --format {form}", "flows", FLOWS) for form in ("table", "jsonl", "csv")),
    _cli("classify IN --format csv", "rows", FLOWS),
    _cli("classify IN", "blank lines", BLANK_LINES),
    _api("dohwatch.scan(IN).to_pandas()", "plain DNS"),
    _api("dohwatch.scan(IN, all=True).to_pandas()", "tiny flows"),
    _api("dohwatch.flows(IN).to_polars()"),
    _api("dohwatch.classify(dohwatch.flows(IN).to_pandas())"),
    _api("dohwatch.classify(IN).to_polars()", "flows", FLOWS),
    _cli("scan IN --agent URL", "mixed", UPLOADED_PACKETS),
    _cli("scan IN --agent URL", "plain DNS", UPLOADED_PACKETS),
    _cli("classify IN --format jsonl --agent URL", "flows", FLOWS),
    _cli("classify IN --format jsonl --agent URL", "rows", FLOWS),
    _api("Client(URL).scan(IN, all=True)", "tiny flows", UPLOADED_PACKETS),
    _api("Client(URL).scan(IN)", "plain DNS", UPLOADED_PACKETS),
    *map(_watching, ("mixed", "tiny flows", "plain DNS")),
    _watching("plain DNS", options=f"--own-resolvers {_OTHER_RESOLVER}"),
    _watching("many clients", CONNECTIONS),
    _cli("evaluate IN", "flows", EXAMPLES, FEWEST_EXAMPLES),
    _cli("train IN --out OUT --epochs 20 --folds 2", "flows", EXAMPLES, FEWEST_EXAMPLES),
    _cli("train IN --out OUT", "rows", EXAMPLES, FEWEST_EXAMPLES),
    _cli(
        "federate IN --out OUT --new-budget --terminals 2 --edges 1 --rounds 10",
        "flows",
        EXAMPLES,
        FEWEST_EXAMPLES,
    ),
]
