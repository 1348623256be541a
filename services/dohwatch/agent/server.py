"""Starts an agent with the parts that its settings ask for, and drains it."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry

from dohwatch.federation.flow_store import store as flow_store
from dohwatch.federation.flow_store.metrics import RecorderMetrics
from dohwatch.federation.flow_store.recorder import FlowRecorder
from dohwatch.inference.directory import Directory
from dohwatch.inference.engine import Engine, Unscheduled
from dohwatch.inference.fleet import Sources
from dohwatch.inference.pipeline import Pipeline
from dohwatch.lists.files import ListFiles, ListSources
from dohwatch.rollout import store as bundle_store
from dohwatch.rollout.follower import Follower
from dohwatch.rollout.metrics import following
from dohwatch.runtime.cpu import usable_cores
from dohwatch.runtime.http import serving_http
from dohwatch.runtime.monitoring import new_registry, watch_redis
from dohwatch.runtime.process import background, settle_heap
from dohwatch.runtime.security.addresses import LOOPBACK
from dohwatch.runtime.security.credentials import Credentials
from dohwatch.runtime.security.listening import listen
from dohwatch.runtime.security.local_users import local_access
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch.runtime.state import NoDefaultFolder, claimed, claimed_by_default
from dohwatch.scanning.posted import CaptureScanner
from dohwatch.web.app import PUBLIC, create_app
from dohwatch.web.classify import ClassifyEndpoint
from dohwatch.web.metrics import Metrics
from dohwatch.web.routes import page_router
from dohwatch_models import bundle
from dohwatch_scheduler.decision import Settings

if TYPE_CHECKING:
    from dohwatch.monitor.watch import WatchSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentSettings:
    model: str
    port: int = 0
    edges: Sequence[str] = ()
    redis: str | None = None
    scheduling: Settings = field(default_factory=Settings)
    threads: int | None = None
    lists: ListSources = field(default_factory=ListSources)
    host: str = LOOPBACK
    credentials: Credentials | None = None
    state: Path | None = None
    zone: str | None = None
    keep_flows: int = 0
    take_bundles: bool = False
    watch: "WatchSettings | None" = None


@asynccontextmanager
async def running_agent(settings: AgentSettings, dialer: Dialer | None = None) -> AsyncIterator[str]:
    """Yields the URL of a ready agent. On the way out, it answers the requests that it has accepted."""
    async with AsyncExitStack() as stack:
        lists, registry = ListFiles(settings.lists), new_registry("agent")
        listener = stack.enter_context(listen(settings.host, settings.port, settings.credentials))
        state = _state_folder(settings, stack)
        sources = _edge_sources(settings, dialer or Dialer(Role.EDGE, settings.credentials), registry)
        model = _usable_model(settings)

        recorder = None
        if state and settings.keep_flows:
            folder = state / flow_store.FOLDER
            recorder = FlowRecorder(folder, settings.keep_flows, lambda: lists.current.resolvers)
            registry.register(RecorderMetrics(recorder))
            await stack.enter_async_context(background(recorder.run()))

        pipeline = None
        if model.split:
            threads = settings.threads or usable_cores()
            pipeline = Pipeline(
                model.split, lambda: lists.current, settings.scheduling, threads, sources, recorder
            )
        engine: Engine = pipeline or Unscheduled(model, lambda: lists.current)
        await stack.enter_async_context(background(lists.keep_current(), *engine.upkeep()))
        if state and pipeline:
            follower = _follower(settings, state, pipeline)
            if settings.take_bundles:
                await stack.enter_async_context(following(follower, registry))
            else:  # only `dohwatch rollout` on this machine changes its model
                await stack.enter_async_context(background(follower.run()))

        watch = None
        if state and pipeline and settings.watch:
            from dohwatch.monitor.watch import Watch  # only Linux can import it

            listening, record = listener.getsockname()[:2], recorder.add_slices if recorder else None
            watch = Watch(settings.watch, pipeline, lists, state, listening, record)
            registry.register(watch.metrics)
            await stack.enter_async_context(watch.running())

        scan = CaptureScanner(
            engine, pipeline, lambda: lists.current, recorder.add_capture if recorder else None
        )
        classify = ClassifyEndpoint(engine, scan, Metrics(pipeline, registry))
        app = create_app(engine, registry, classify, page_router(watch))
        local = partial(local_access, state, settings.credentials, PUBLIC) if state and watch else None
        serving = serving_http(app, listener, settings.credentials, registry, local)
        url = await stack.enter_async_context(serving)
        if state and not settings.state:
            log.info("keeping state in %s", state)
        settle_heap()
        await engine.ready.wait()
        yield url


def _usable_model(settings: AgentSettings) -> bundle.Model:
    model = bundle.load(settings.model)
    options = {
        "--keep-flows": settings.keep_flows,
        "--take-bundles": settings.take_bundles,
        "--interface": settings.watch,
    }
    for option in (option for option, given in options.items() if given):
        bundle.require_split(model, option)
    return model


def _edge_sources(settings: AgentSettings, dialer: Dialer, registry: CollectorRegistry) -> Sources:
    edges = [dialer.address(edge) for edge in settings.edges]
    directory = Directory(settings.redis, settings.credentials) if settings.redis else None
    if directory:
        watch_redis(lambda: directory.reachable, registry)
    return Sources(edges, directory, dialer, settings.zone, any_bundle=settings.take_bundles)


def _follower(settings: AgentSettings, state: Path, pipeline: Pipeline) -> Follower:
    store = bundle_store.BundleStore(state / bundle_store.FOLDER)
    sources = pipeline.channels if settings.take_bundles else dict
    given, own = pipeline.model, None if settings.take_bundles else bundle.locate(settings.model)
    follower = Follower(
        store, sources, lambda models: pipeline.use(models[0]), settings.credentials, both=False, own=own
    )
    if settings.model != bundle.DEFAULT and pipeline.model.manifest != given.manifest:
        log.warning("the release in %s replaces --model; `dohwatch rollout publish` changes it", store.folder)
    return follower


def _state_folder(settings: AgentSettings, stack: AsyncExitStack) -> Path | None:
    """None if nothing is to be kept, so that such an agent needs no home and takes no other's folder."""
    if settings.state:
        stack.enter_context(claimed(settings.state, "agent"))
        return settings.state
    needs_to_last = settings.keep_flows or settings.take_bundles
    if not (settings.watch or needs_to_last):
        return None
    interfaces = sorted(settings.watch.capture.interfaces) if settings.watch else []
    try:
        return stack.enter_context(claimed_by_default(" ".join(["watching", *interfaces])))
    except NoDefaultFolder as error:
        if needs_to_last:
            raise
        # A sensor that alerts and forgets is better than none.
        log.warning("findings and marks will be lost when the agent stops: %s", error)
        return Path(stack.enter_context(TemporaryDirectory(prefix="dohwatch-")))
