import pytest

from tests.services.web.browser import DEMO, chromium, scanned


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, no other test can start an event loop."""
    with chromium() as running:
        yield running


@pytest.fixture(scope="session")
def demo():
    return scanned(DEMO)
