"""git itself, asking a repository for its branches again and again, as a build server does."""

import asyncio

from dohwatch_models.simulation.draw import near, size, spread
from lab.draw import HEX, token, word
from lab.messages import Request
from lab.site import Site
from lab.stage import output_of


def _packets(*lines: str) -> bytes:
    """git's pkt-line format, with a flush packet at the end."""
    return ("".join(f"{len(line) + 5:04x}{line}\n" for line in lines) + "0000").encode()


async def serve(site: Site) -> None:
    rng = site.visit.rng("repository")
    branches = [f"{token(rng, 40, HEX)} refs/heads/{word(rng, 3, 20)}" for _ in range(size(rng, 1, 12))]

    def respond(request: Request) -> tuple[str, bytes]:
        if request.method == "POST":
            return "application/x-git-upload-pack-result", _packets(*branches)
        offer = _packets(
            "version 2", "agent=git/lab", "ls-refs=unborn", "fetch=shallow", "object-format=sha1"
        )
        return "application/x-git-upload-pack-advertisement", _packets("# service=git-upload-pack") + offer

    site.origin.application = respond


async def poll(site: Site) -> None:
    rng = site.visit.rng("workload")
    url, period = f"{site.url}/{word(rng, 3, 20)}.git", spread(rng, 1.5, 6)
    while not site.is_over:
        site.started += 1
        await output_of("git", "-c", f"http.sslCAInfo={site.stage.authority.path}", "ls-remote", url)
        site.succeeded += 1
        await asyncio.sleep(near(rng, period, 0.1))
