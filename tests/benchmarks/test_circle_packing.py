import json
import re
from contextlib import closing
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cliffguard.benchmarks import Evaluator, Invalid, load_task
from cliffguard.benchmarks.tasks.circle_packing.geometry import sum_of_radii
from cliffguard.sandbox import Environment, open_sandbox

TASK = load_task("circle-packing")
# 26 circles of radius 1/16 that touch each other and the walls, in numbers that floats hold exactly.
TOUCHING = """
import numpy as np, torch
def construct_packing():
    c = np.array([(i % 8 / 8 + 1 / 16, i // 8 / 8 + 1 / 16) for i in range(26)])
    r = np.full(26, 1 / 16)
    {}
    return c, r
"""


@pytest.fixture(scope="module")
def evaluator():
    with closing(open_sandbox("local", Environment(), slots=1)) as sandbox:
        yield Evaluator(TASK, sandbox)


@pytest.mark.parametrize(
    "change",
    ["pass", "return c.tolist(), list(r)", "return c.astype('f2'), torch.tensor(r).bfloat16()", "return c, r, 99.0"],
)
def test_touching_is_allowed_and_a_claimed_sum_is_ignored(evaluator, change):
    assert evaluator.score(TOUCHING.format(change), 0).metric == 26 / 16


@pytest.mark.parametrize(
    ("change", "check"),
    [
        ("r[9] = np.nextafter(r[9], 1)", "overlap"),  # so little that r[9] + r[1] rounds back to 1/8
        ("r = r.astype('f4'); r[9] = np.nextafter(r[9], np.float32(1))", "overlap"),
        ("c[:] = 0.5; r[:] = 0.5", "overlap"),
        ("c[0, 0] = np.nextafter(c[0, 0], 0)", "outside"),
        ("c[0] = -1.7e308; r[0] = 1.7e308", "outside"),
        ("return [[3 * i, 0] for i in range(26)], [1] * 26", "outside"),
        ("r[3] = -5e-324", "radius"),
        ("c[:] = np.nan; r[:] = 0.5", "numerics"),
        ("r[0] = np.inf", "numerics"),
        ("return np.vstack([c, [0.5, 0.8]]), np.append(r, 0.2)", "answer"),
        ("return c, np.append(r, 0.2)", "answer"),
        ("return c[:25], r[:25]", "answer"),
        ("return c, r[:, None]", "answer"),
        ("return c, [False, *r[1:]]", "answer"),
        ("return c, list(map(str, r))", "answer"),
        ("return c, r + 0j", "answer"),
        ("return {'centers': c, 'radii': r}", "answer"),
    ],
)
def test_a_packing_that_breaks_a_rule_is_invalid(evaluator, change, check):
    outcome = evaluator.score(TOUCHING.format(change), 0)
    assert (outcome.status, outcome.findings[0].check) == ("invalid", check)


def test_more_than_the_best_known_is_held():
    assert TASK.implausible(2.6359830849, [2.5]) is None
    assert "best known" in TASK.implausible(2.6359831, [])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 2**32))
def test_the_preambles_advice_makes_any_packing_valid(seed):
    rng = np.random.default_rng(seed)
    packing = {"np": np, "centers": rng.uniform(0.001, 0.999, (26, 2)), "radii": rng.uniform(0.1, 0.3, 26)}
    with pytest.raises(Invalid):
        sum_of_radii(packing["centers"], packing["radii"])
    exec(re.search(r"```python\n(.*?)```", TASK.preamble, re.DOTALL)[1], packing)
    assert sum_of_radii(packing["centers"], packing["radii"]) == pytest.approx(packing["radii"].sum())


def test_every_mechanism_composes_to_a_valid_packing_and_some_beat_the_starts(evaluator):
    axes = [axis for axis in TASK.atoms.axes if not axis.tuning]
    metrics = []
    for atoms in product(*(axis.atoms for axis in axes)):
        recipe = TASK.starts[0].recipe | {axis.name: atom.name for axis, atom in zip(axes, atoms, strict=True)}
        outcome = evaluator.score(TASK.atoms.compose(recipe).code, 0)
        assert outcome.status == "scored", (recipe, outcome)
        metrics.append(outcome.metric)
    assert max(metrics) > max(evaluator.score(start.code, 0).metric for start in TASK.starts) > 2.54


def test_sources_are_in_the_literature():
    papers = {json.loads(line)["id"] for line in TASK.literature[0].read_text(encoding="utf-8").splitlines()}
    assert set() < {source for axis in TASK.atoms.axes for atom in axis.atoms for source in atom.sources} <= papers
