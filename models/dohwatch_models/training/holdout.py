"""Scores every flow with a model that never saw its source, its tool or its server software."""

from collections.abc import Callable, Sequence

import numpy as np

from dohwatch_common.errors import InputError
from dohwatch_models.evidence import OUTPUTS
from dohwatch_models.examples import Examples, Mask, folds, numbered
from dohwatch_models.features import Floats, Ints, Windows
from dohwatch_models.training.learners import Predictor


def by_source(examples: Examples, count: int, notice: Callable[[str], None]) -> Ints:
    """Each example's fold; with a `count` of 0, a fold for each source."""
    sources = numbered(examples.source)
    fold = folds(examples, sources, count) if count else sources
    if _trainable(examples, fold):
        return fold
    grouped = "servers" if len(set(examples.session.tolist())) < len(examples) else "single flows"
    notice(f"too few sources to leave one out, so {grouped} are left out: expect worse on another network")
    return _checked(examples, folds(examples, examples.session, max(count, 2)), "servers")


def by_server_stack(examples: Examples, count: int) -> Ints:
    """Flows that name no server software, as real ones do not, are left out by source."""
    if not examples.server_stack.any():
        raise InputError("no flow has a `server_stack` to leave out")
    groups = numbered(np.where(examples.server_stack != "", examples.server_stack, examples.source))
    return _checked(examples, folds(examples, groups, count) if count else groups, "server stacks")


def by_tool(examples: Examples) -> Ints:
    """A fold for each tunnel tool, among which the other flows are dealt by source."""
    tools = numbered(examples.tool[examples.is_tunnel])
    if tools.max(initial=0) == 0:
        raise InputError("leaving out a tool needs tunnels with two or more values of `tool`")
    fold = folds(examples, numbered(examples.source), tools.max() + 1)
    fold[examples.is_tunnel] = tools
    return _checked(examples, fold, "sources")


def cross_score(
    examples: Examples,
    views: Sequence[Windows],
    fold: Ints,
    learn: Callable[[Examples], Predictor],
    trainable: Mask,
) -> list[Floats]:
    """Raw scores for each of `views`, the examples' windows. Only `trainable` examples are learned."""
    scores = [np.zeros((len(windows), OUTPUTS), np.float32) for windows in views]
    for left_out in np.unique(fold):
        predict = learn(examples[trainable & (fold != left_out)])
        for windows, own in zip(views, scores, strict=True):
            rows = np.flatnonzero(fold[windows.owner] == left_out)
            own[rows] = predict(windows[rows])
    return scores


def _checked(examples: Examples, fold: Ints, groups: str) -> Ints:
    if not _trainable(examples, fold):
        raise InputError(f"too few flows: both DNS and other traffic are needed, from two or more {groups}")
    return fold


def _trainable(examples: Examples, fold: Ints) -> bool:
    """Whether both classes remain, whichever fold is left out."""
    return all(
        len(np.unique(fold[examples.scored & side])) > 1 for side in (examples.is_dns, ~examples.is_dns)
    )
