import numpy as np
import pytest

from dohwatch_models.federated.aggregators import Aggregator
from dohwatch_models.federated.plan import Rule

WIDTH = 1000


def named(rows):
    return {str(at): np.array(row, float) for at, row in enumerate(rows)}


@pytest.mark.parametrize(
    ("rule", "expected"), [(Rule.FEDAVG, 22.2), (Rule.MEDOID, 3), (Rule.KRUM, 1), (Rule.TRIMMED_MEAN, 11 / 3)]
)
def test_the_classic_rules(rule, expected):
    assert Aggregator()(named([[0], [1], [3], [7], [100]]), rule) == pytest.approx([expected])


@pytest.mark.parametrize("rule", Rule)
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("value", [0, 3e38])
def test_few_equal_or_huge_updates_give_themselves(rule, count, value):
    assert Aggregator()(named([[value, -value]] * count), rule) == pytest.approx([value, -value])


def pull(rule, members, faulty, fault, rounds=100):
    """How much of a true gradient, a tenth as long as the noise, gets through; and the mean squared error."""
    random, aggregate = np.random.default_rng(0), Aggregator()
    gradient, found = np.full(WIDTH, 0.1), []
    for _ in range(rounds):
        updates = gradient + random.normal(size=(members, WIDTH))
        updates[:faulty] = fault(updates[:faulty], gradient)
        found.append(aggregate(named(updates), rule))
    return np.mean(found) / 0.1, np.mean((np.array(found) - gradient) ** 2), aggregate.left_out


FAULTS = {
    "reversed": lambda updates, gradient: -updates,
    "scaled": lambda updates, gradient: -1e6 * updates,
    "noiseless": lambda updates, gradient: -gradient,
    "noiseless and as long as the others": lambda updates, gradient: -10 * gradient,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("members", "faulty"), [(8, 2), (3, 1)])
def test_the_default_finds_faulty_members_under_noise(fault, members, faulty):
    share, error, left_out = pull(Rule.FILTERED, members, faulty, FAULTS[fault])
    assert share > 0.85
    assert error < 1.1 / (members - faulty)
    assert left_out == [str(at) for at in range(faulty)]


def test_one_of_two_members_cannot_lengthen_the_joint_update():
    assert Aggregator()(named([[100, 0], [0, 1e30]]), Rule.FILTERED) == pytest.approx([50, 50])


def test_one_member_is_heard_when_the_others_have_nothing_to_say():
    assert Aggregator()(named([[0, 0], [0, 0], [0, 0], [8, 4]]), Rule.FILTERED) == pytest.approx([2, 1])


def test_noise_alone_is_seldom_taken_for_opposition():
    random, aggregate, left_out = np.random.default_rng(0), Aggregator(), 0
    for _ in range(300):
        aggregate(named(random.normal(size=(4, WIDTH))), Rule.FILTERED)
        left_out += len(aggregate.left_out)
    assert left_out < 12


def test_a_noiseless_member_wins_the_medoid():
    assert pull(Rule.MEDOID, 8, 2, FAULTS["noiseless"])[0] == pytest.approx(-1)


def test_the_default_keeps_members_that_know_something_more():
    more = np.resize([0.1, -0.1], WIDTH)
    _, error, left_out = pull(Rule.FILTERED, 8, 2, lambda updates, _: updates + more)
    assert not left_out
    assert error < 1.05 / 8


def test_missing_a_round_does_not_clear_a_record():
    random, aggregate = np.random.default_rng(0), Aggregator()
    for number in range(41):
        updates = named(0.1 * np.array([[1], [1], [1], [-1]]) + random.normal(size=(4, WIDTH)))
        aggregate(dict(list(updates.items())[: 4 - number % 2]), Rule.FILTERED)
    assert aggregate.left_out == ["3"]


def test_a_tier_adds_its_noise_as_if_to_the_sum():
    assert Aggregator()(named(np.zeros((4, 40_000))), Rule.MEDOID, noise=2).std() == pytest.approx(
        0.5, rel=0.05
    )
