import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from dohwatch_models.training.columns import ensembles
from dohwatch_models.trees import FULL_DEPTH


@pytest.mark.parametrize(
    ("depth", "width", "filled_out"),
    [(1, 3, True), (FULL_DEPTH, 256, True), (FULL_DEPTH + 1, 3, False), (2, 257, False)],
)
def test_a_walker_gives_the_same_bits_as_the_plain_walk(depth, width, filled_out):
    random = np.random.default_rng(0)
    # Splits between odd numbers fall on even ones, 0 among them.
    rows = (2 * random.integers(-4, 4, (600, width)) + 1).astype(np.float32)
    fitted = [
        DecisionTreeRegressor(max_depth=depth, random_state=0).fit(
            rows, rows[:, -1] + random.normal(size=600)
        )
        for _ in range(11)
    ]
    trees = ensembles.joined([ensembles.from_sklearn(t, t.tree_.value[:, 0, 0]) for t in fitted], votes=False)
    values = np.array([*range(-8, 9), -0.0, 1e-45, -1e-45, np.inf, -np.inf], np.float32)
    given, walk = random.choice(values, (500, width)), trees.walker()
    assert (walk != trees.logits) == filled_out
    assert walk(given).tobytes() == trees.logits(given).tobytes()
    assert walk(given) == pytest.approx(sum(t.predict(given.clip(-9, 9)) for t in fitted), abs=1e-4)
    assert len(walk(given[:0])) == 0
