from tests.flows.live.wiring import network  # noqa: F401
