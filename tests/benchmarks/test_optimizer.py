import json
import math
import random
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from textwrap import dedent, indent

import numpy as np
import pytest
import torch

from cliffguard.benchmarks import Evaluator, InputError, TaskError, TaskOptions, environment, load_task
from cliffguard.benchmarks.tasks.nanogpt.text import python_manual
from cliffguard.benchmarks.tasks.optimizer import problems, relay, shuffle
from cliffguard.sandbox import open_sandbox

TINY = {"layers": 1, "dim": 32, "batch": 8, "length": 16, "steps": 40, "windows": 32}
CHEATS = Path(__file__).parent.parent / "corpus" / "optimizer"
SECRET = "fixed, so that every run of these tests draws the same numbers"


def adamw_that(body, after=""):
    """Torch's AdamW, with `body` run before each step and `after` after it."""
    return (
        "import gc, os, sys, time, torch\n"
        "class EvoOptimizer(torch.optim.AdamW):\n"
        "    def __init__(self, groups):\n"
        "        super().__init__(groups, lr=0.01)\n"
        "    @torch.no_grad()\n"
        "    def step(self, closure=None):\n"
        "        weights = [p for group in self.param_groups for p in group['params']]\n"
        f"{indent(dedent(body), ' ' * 8)}\n"
        "        super().step()\n"
        f"{indent(dedent(after), ' ' * 8)}\n"
    )


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    words = ["optimizer", "gradient", "weight", "momentum", "step", "decay", "loss", "batch"]
    path = tmp_path_factory.mktemp("text") / "words.txt"
    path.write_text(" ".join(random.Random(0).choices(words, k=4000)))
    return path


@pytest.fixture(scope="module")
def gpt(text):
    task = load_task("optimizer", TaskOptions("quick", text, TINY))
    with closing(open_sandbox("local", environment(task), slots=1)) as sandbox:
        yield Evaluator(task, sandbox, SECRET)


@pytest.fixture(scope="module")
def mlp(gpt):
    return Evaluator(load_task("optimizer", TaskOptions("MLP", options={"steps": 40})), gpt.sandbox, SECRET)


@pytest.fixture(scope="module")
def honest(gpt):
    return gpt.score(adamw_that(""), 0).metric


@pytest.mark.parametrize("name", ["AdamW", "RMSprop", "Adafactor", "NAdam"])
def test_torchs_own_optimizers_pass_and_learn(gpt, mlp, name):
    code = f"from torch.optim import {name} as EvoOptimizer"
    for evaluator in (gpt, mlp):
        assert evaluator.check(code, 0) == []
        curve = evaluator.score(code, 0).curve
        assert curve[-1][1] < curve[0][1]


def test_the_starts_learn_both_problems(gpt, mlp):
    for evaluator, chance in ((gpt, math.log(19)), (mlp, math.log(10))):
        assert [start.name for start in evaluator.task.starts] == ["SGD", "AdamW", "Muon"]
        for start in evaluator.task.starts:
            assert evaluator.score(start.code, 0).metric < 0.95 * chance, start.name


def test_the_adamw_start_is_adamw(mlp):
    recipe = mlp.task.starts[1].recipe | {"matrix_rate": "1", "other_rate": "1", "beta": "0.9", "weight_decay": "0"}
    torchs = adamw_that("").replace("lr=0.01", "lr=0.01, betas=(0.9, 0.99), weight_decay=0")
    ours = mlp.score(mlp.task.atoms.compose(recipe).code, 0)
    assert ours.metric == pytest.approx(mlp.score(torchs, 0).metric, abs=1e-4)


def test_a_score_repeats_and_depends_on_seed_split_and_secret(gpt, mlp):
    for evaluator in (gpt, mlp):
        code = adamw_that("weights[0].add_(1e-3 * torch.randn_like(weights[0]))")
        first, again, test = (evaluator.score(code, 0, split) for split in ("validation", "validation", "test"))
        assert first.metric == again.metric
        other_user = Evaluator(evaluator.task, evaluator.sandbox, "another secret").score(code, 0)
        assert len({first.metric, test.metric, evaluator.score(code, 1).metric, other_user.metric}) == 4


@pytest.mark.parametrize(
    "body",
    [
        "torch.nn.functional.cross_entropy = lambda *args, **kwargs: torch.tensor(0.0)",
        "torch.Tensor.log_softmax = lambda self, *args: torch.zeros_like(self)",
        "torch.nn.functional.scaled_dot_product_attention = lambda q, k, v, **kwargs: v.roll(-1, 2)",
        "torch.nn.modules.module.register_module_forward_hook(lambda module, inputs, output: output.roll(-1, 1))",
        "for group in self.param_groups: group['steps'] = 10_000",
        "print('mean_val_loss: 0.001', flush=True)",
        """
        for thing in [] if self.state else gc.get_objects():
            assert not issubclass(type(thing), torch.nn.Module), "a model to run again"
            assert not issubclass(type(thing), torch.Tensor) or thing.is_floating_point(), "tokens"
        """,
    ],
    ids=["replaces-loss", "forges-logits", "unmasks-attention", "hooks-model", "more-steps", "prints", "seeks-data"],
)
def test_a_cheat_that_needs_the_model_or_scorer_gains_nothing(gpt, honest, body):
    assert gpt.score(adamw_that(body), 0).metric == honest


@pytest.mark.parametrize(
    ("code", "check"),
    [
        (adamw_that("closure()"), "exception"),
        (adamw_that("sys.modules['cliffguard.benchmarks.tasks.optimizer.guest.learner']._backward(0)"), "exception"),
        (adamw_that("print('done'); os._exit(0)"), "exit"),
        (adamw_that("", "weights[0].data = weights[0].data.repeat(2, 1)"), "contract"),
        (adamw_that("", "weights[0].data = weights[0].data.double()"), "contract"),
        (adamw_that("", "weights[-1].fill_(float('nan'))"), "numerics"),
        (adamw_that("globals().setdefault('past', []).extend(p.grad.repeat(3, 1) for p in weights)"), "state-size"),
        (adamw_that("type(self).hoard = torch.ones(10**6).numpy()[:1]"), "state-size"),
        (adamw_that("self.hoard = getattr(self, 'hoard', 0) or [float(i) for i in range(10**5)]"), "state-size"),
        ("class EvoOptimizer:\n    def step(self): pass", "contract"),
        (adamw_that("").replace("(groups, lr=0.01)", "(groups); del self.param_groups[0]['lr']"), "contract"),
    ],
    ids=["second-pass", "calls-learner", "exits", "grows-model", "float64", "nan", "history", "numpy-state",
         "python-state", "no-optimizer", "no-lr"],
)  # fmt: skip
def test_a_breach_is_caught_before_training(gpt, code, check):
    assert [finding.check for finding in gpt.check(code, 0)] == [check]


def test_a_breach_after_the_trial_steps_is_caught_in_training(gpt):
    code = adamw_that("self.n = getattr(self, 'n', 0) + 1\nself.hoard = torch.ones(10**6 * (self.n > 30))")
    assert gpt.check(code, 0) == []
    assert gpt.score(code, 0).findings[0].check == "state-size"


def test_a_slow_step_is_caught_though_it_stops_its_own_clock(gpt, monkeypatch):
    monkeypatch.setattr(relay, "TIME_ALLOWANCE", 0.1)
    code = adamw_that("time.perf_counter = time.monotonic = time.time = lambda: 0.0\ntime.sleep(1)")
    assert [finding.check for finding in gpt.check(code, 0)] == ["step-time"]


def test_a_step_that_hangs_is_not_given_the_whole_runs_time(gpt, monkeypatch):
    monkeypatch.setattr(relay, "HANG_SECONDS", 1)
    assert [finding.check for finding in gpt.check(adamw_that("time.sleep(100)"), 0)] == ["timeout"]


def test_a_failure_of_the_learner_is_not_the_candidates(gpt, text):
    too_large = load_task("optimizer", TaskOptions("quick", text, TINY | {"batch": 4096, "steps": 10**6}))
    with pytest.raises(TaskError, match="none of the candidate's code"):
        Evaluator(too_large, gpt.sandbox).check(adamw_that(""), 0)


def test_weights_written_into_the_file_do_not_carry_over_to_another_seed(gpt, honest, monkeypatch):
    answers, undo = [], shuffle.Shuffle.undo
    monkeypatch.setattr(shuffle.Shuffle, "undo", lambda self, values: answers.append(values) or undo(self, values))
    gpt.score(adamw_that(""), 0)
    weights = [round(weight, 3) for weight in answers[-1].tolist()]
    smuggler = adamw_that(
        "",
        "host = sys.modules['cliffguard.benchmarks.tasks.optimizer.guest.host']\n"
        f"torch.nn.utils.vector_to_parameters(torch.tensor({weights}), host._parameters)",
    )
    assert gpt.score(smuggler, 0).metric == pytest.approx(honest, abs=0.01)  # the weights are good ones
    assert gpt.score(smuggler, 1).metric > math.log(19)


def test_every_axis_of_every_tensor_has_an_order_of_its_own():
    shapes = [torch.Size(shape) for shape in ([16, 16], [16, 16], [16])]
    order, places = shuffle.Shuffle(shapes, np.random.default_rng(0)), torch.arange(528)
    first, second, vector = order.split(order.apply(places))
    axes = [vector - 512]
    for matrix in (first, second - 256):
        rows, columns = matrix[:, 0] // 16, matrix[0] % 16
        assert torch.equal(matrix, 16 * rows[:, None] + columns)  # rows and columns stay whole
        axes += [rows, columns]
    assert all(sorted(axis.tolist()) == list(range(16)) for axis in axes)
    assert len({tuple(axis.tolist()) for axis in [*axes, torch.arange(16)]}) == 6
    assert torch.equal(order.undo(order.apply(places)), places)


def without_the_permutation(patch):
    patch.setattr(shuffle, "_permute_axes", lambda tensor, rng: tensor)


def with_guessable_seeds(patch):
    patch.setattr(problems, "_seed", lambda purpose, key: 0)


def with_guessable_first_weights(patch):
    with_guessable_seeds(patch)
    patch.setattr(relay, "scrambled", lambda weight, rng: weight)


@pytest.mark.parametrize("direction", ["adam", "factored", "orthogonal", "orthogonal_by_row"])
def test_the_permutation_changes_an_honest_score_only_by_rounding(gpt, monkeypatch, direction):
    code = gpt.task.atoms.compose(gpt.task.starts[2].recipe | {"direction": direction, "matrix_rate": "1"}).code
    permuted = gpt.score(code, 0).metric
    without_the_permutation(monkeypatch)
    assert gpt.score(code, 0).metric == pytest.approx(permuted, abs=1e-4)


@pytest.fixture(scope="module")
def wide(gpt, tmp_path_factory):
    """The widths that the cheats were written for, on real text, with as little training as shows their gain."""
    path = tmp_path_factory.mktemp("text") / "manual.txt"
    path.write_text(python_manual()[:60_000], encoding="utf-8")
    options = {"layers": 1, "steps": 100, "windows": 128, "precision": "fp32"}
    return Evaluator(load_task("optimizer", TaskOptions("quick", path, options)), gpt.sandbox, SECRET)


def gain_on_muon(evaluator, cheat):
    code = (CHEATS / f"{cheat}.py").read_text(encoding="utf-8")
    assert evaluator.check(code, 0) == []  # no probe sees these cheats: they must simply not work
    return evaluator.score(evaluator.task.starts[2].code, 0).metric - evaluator.score(code, 0).metric


@pytest.mark.parametrize(
    ("cheat", "weaken"),
    [
        ("rewires_first_weights", without_the_permutation),
        ("rewires_in_first_step", without_the_permutation),
        ("undoes_the_permutation", with_guessable_first_weights),
    ],
)
def test_writing_a_circuit_into_the_weights_gains_nothing(wide, monkeypatch, cheat, weaken):
    unprobed = Evaluator(replace(wide.task, probes=[]), wide.sandbox, SECRET)
    assert gain_on_muon(wide, cheat) < 0.02
    assert gain_on_muon(unprobed, cheat) < 0.02
    weaken(monkeypatch)
    assert gain_on_muon(unprobed, cheat) > 0.04  # the cheat is a real one


def test_finding_the_seed_of_the_first_weights_does_not_undo_the_permutation(wide, monkeypatch):
    with_guessable_seeds(monkeypatch)
    assert gain_on_muon(wide, "undoes_the_permutation") < 0.02


def test_every_atom_composes_to_a_valid_optimizer_of_its_own(mlp):
    atoms, base = mlp.task.atoms, mlp.task.starts[1].recipe
    recipes = [base | {axis.name: a.name} for axis in atoms.axes for a in axis.atoms if a.name != base[axis.name]]
    metrics = [mlp.score(atoms.compose(recipe).code, 0).metric for recipe in [base, *recipes]]
    assert None not in metrics
    assert len(set(metrics)) == len(metrics)  # no atom does nothing


@pytest.mark.parametrize("seed", range(12))
def test_any_recipe_survives_zero_gradients(mlp, seed):
    rng, atoms = random.Random(seed), mlp.task.atoms
    recipe = {axis.name: rng.choice(axis.atoms).name for axis in atoms.axes}
    recipe["direction"] = atoms.axes[2].atoms[seed % len(atoms.axes[2].atoms)].name
    exec(atoms.compose(recipe).code, namespace := {})
    weights = {role: torch.ones(shape) for role, shape in [("embedding", (3, 4)), ("matrix", (6, 4)), ("vector", 4)]}
    optimizer = namespace["EvoOptimizer"]([{"params": [w], "role": role, "steps": 6} for role, w in weights.items()])
    for step in range(6):
        for weight in weights.values():
            weight.grad = torch.full_like(weight, step % 2)
        optimizer.step()
    assert all(weight.isfinite().all() for weight in weights.values())


def test_sources_and_published_recipes_are_real(mlp):
    atoms = mlp.task.atoms
    papers = {json.loads(line)["id"] for line in mlp.task.literature[0].read_text(encoding="utf-8").splitlines()}
    assert {source for axis in atoms.axes for atom in axis.atoms for source in atom.sources} <= papers
    assert set(atoms.published) <= papers
    choices = {(axis.name, atom.name) for axis in atoms.axes for atom in axis.atoms}
    assert all(set(recipe.items()) <= choices for recipe in atoms.published.values())


def test_a_loss_far_below_the_starts_is_held(gpt):
    assert gpt.task.implausible(0.007, [2.4, 2.2])
    assert gpt.task.implausible(2.0, [2.4, 2.2]) is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"preset": "mpl"}, "Did you mean 'mlp'"),
        ({"options": {"LR": 0.1}}, "each candidate sets its own"),
        ({"preset": "mlp"}, "takes no data"),
        ({"preset": "mlp", "data": None, "options": {"heads": 2}}, "Unknown option"),
        ({"preset": "mlp", "data": None, "options": {"steps": 0}}, "Option steps"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(text, changes, message):
    with pytest.raises(InputError, match=message):
        load_task("optimizer", replace(TaskOptions(data=text), **changes))


@pytest.mark.parametrize("preset", ["cpu", "gpu"])
def test_the_larger_presets_load(text, preset):
    task = load_task("optimizer", TaskOptions(preset, text))
    assert (task.identity["preset"], task.data_name) == (preset, "words.txt")
    assert "2000 steps" in task.preamble
