"""Evolve a denoiser. This file runs on the trusted side: a candidate gets only the arguments that `score` passes."""

import numpy as np

from .. import Atom, Atoms, Axis, Candidate, Program, Recipe, Score, Task, knob

PREAMBLE = """
Write `denoise(noisy)`. It gets 512 samples of a smooth signal with a few jumps, plus Gaussian noise of deviation 0.3,
as a numpy array. It returns 512 estimates of the clean signal. The metric is the root mean square error.
"""


def score(candidate: Candidate) -> Score:
    rng = candidate.rng  # keyed by a secret, so no candidate can generate the answers itself
    errors = []
    for _ in range(20):
        jumps = np.cumsum(rng.normal(0, 1.5, 512) * (rng.random(512) < 0.01))
        clean = np.sin(np.linspace(0, rng.uniform(5, 20), 512)) + jumps
        # Any answer but 512 finite numbers makes the candidate invalid.
        estimate = candidate.array("denoise", clean + rng.normal(0, 0.3, 512), shape=(512,))
        errors.append(np.sqrt(np.mean((estimate - clean) ** 2)))
    return Score(float(np.mean(errors)), feedback=f"The worst signal's error was {max(errors):.3f}.")


# Atoms let the search run with no model. With a model, you can drop them and write `starts=["start.py"]`.
FILTERS = {
    "mean": "windows.mean(1)",
    "median": "np.median(windows, 1)",
    "edge-aware": "np.average(windows, 1, np.exp(-((windows - np.median(windows, 1)[:, None]) ** 2)) + 1e-9)",
}
PROGRAM = """\
import numpy as np


def denoise(signal):
    for _ in range({passes}):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(signal, {reach}, "edge"), 2 * {reach} + 1)
        signal = {formula}
    return signal
"""


def compose(recipe: Recipe) -> Program:
    name = "{filter}-{reach}x{passes}".format(**recipe)
    summary = "A sliding {filter} filter that reaches {reach} samples each way. Passes: {passes}.".format(**recipe)
    return Program(name, PROGRAM.format(formula=FILTERS[recipe["filter"]], **recipe), summary, recipe=recipe)


AXES = [
    Axis("filter", [Atom(name, f"A sliding {name} filter.") for name in FILTERS]),
    knob("reach", "It reaches {} samples each way.", 1, 2, 4, 6, 9, 14),
    knob("passes", "It is applied {} times.", 1, 2, 3),
]

task = Task(
    preamble=PREAMBLE,
    starts=[compose({"filter": "mean", "reach": "1", "passes": "1"})],
    metric="rmse",
    direction="min",
    score=score,
    seeds=3,
    test_split=True,
    atoms=Atoms(AXES, compose),
)
