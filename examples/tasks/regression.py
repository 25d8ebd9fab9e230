import numpy as np

from cliffguard.benchmarks import Task


def score(candidate):
    rng = candidate.rng  # keyed by a secret, so no candidate can generate the answers itself
    x = rng.uniform(-1, 1, (400, 3))
    y = np.sin(x @ rng.normal(0, 2, 3)) + x[:, 0] * x[:, 1]
    noisy = y[:200] + rng.normal(0, 0.1, 200)
    guess = candidate.array("predict", x[:200], noisy, x[200:], shape=(200,))  # y[200:] stays here
    return np.sqrt(np.mean((guess - y[200:]) ** 2))


task = Task(
    preamble="""Write `predict(x, y, queries)` with numpy. It learns a smooth function from 200 noisy
    samples (x has 3 columns), and returns one prediction for each row of `queries`.""",
    starts=["def predict(x, y, queries):\n    return [y.mean()] * len(queries)\n"],
    metric="rmse",
    direction="min",
    score=score,
    seeds=3,
    test_split=True,
)
