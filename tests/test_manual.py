"""Follows the README as a newcomer does, in a clean copy and a clean environment."""

import gzip
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.processes import ROOT, Process

INSTALL, USE, TEST = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SERVING = [line for line in USE.splitlines() if line.startswith("dohwatch up")]


def shell(script, folder):
    path = f"{folder}/.venv/bin{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder, with nothing left in it but the environment, and what the install command printed."""
    clone = tmp_path_factory.mktemp("clone")
    litter = shutil.ignore_patterns(".*", "__pycache__", "tests", "lab")
    shutil.copytree(ROOT, clone, ignore=litter, dirs_exist_ok=True)
    done = shell(INSTALL, clone)
    capture = gzip.decompress((clone / "services/dohwatch/demo.pcap.gz").read_bytes())
    for source in clone.iterdir():
        if source.is_dir() and source.name != ".venv":
            shutil.rmtree(source)
    (clone / "office.pcapng").write_bytes(capture)
    yield clone, done
    shutil.rmtree(clone)


def test_one_command_installs_without_torch_and_finds_the_demos_tunnel(installed):
    folder, done = installed
    assert re.search(r"tunnel DoH +192\.0\.2\.13", done.stdout)
    assert "compiling" in done.stderr
    assert not list(folder.glob(".venv/lib/*/site-packages/torch"))


def test_the_commands_for_captures_run_as_printed(installed):
    folder, _ = installed
    printed = [shell(line, folder).stdout for line in USE.splitlines() if line not in SERVING]
    assert ["tunnel" in text for text in printed] == [True, True, False, True, True]
    assert "doh.resolver.example" in (folder / "office.html").read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace with an eth0 of its own needs root")
@pytest.mark.parametrize("line", SERVING)
def test_the_commands_that_serve_run_as_printed(installed, line):
    folder, _ = installed
    links = (
        "ip link set lo up; ip link add eth0 type veth peer name far; ip link set eth0 up; ip link set far up"
    )
    with Process("unshare", "--net", "sh", "-ec", f"{links}; exec {folder}/.venv/bin/{line}") as agent:
        assert agent.address == "http://127.0.0.1:8000"
        fetch = "import httpx; print(httpx.get('http://127.0.0.1:8000', trust_env=False).text)"
        page = shell(f"nsenter --net --target {agent.popen.pid} python -c {shlex.quote(fetch)}", folder)
        assert "<title>dohwatch" in page.stdout


def test_ci_runs_the_readmes_test_command():
    assert TEST.strip() in (ROOT / ".ci/run").read_text()


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_manual_leads_somewhere(page: Path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"{page.relative_to(ROOT)}" not in readme] == []
