import pytest

from harness.processes import dohwatch


@pytest.fixture(scope="session")
def url():
    """An agent that offloads everything to an edge of its own."""
    with dohwatch("up", "--port", 0, "--policy", "edge") as both:
        yield both.address
        assert "Traceback" not in both.log
