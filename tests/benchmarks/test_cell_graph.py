"""The reader takes graphs as hostile input, and the generated module computes what the graph does, cell by cell."""

import copy
import math
import random
from contextlib import closing
from dataclasses import asdict

import pytest
import torch
from gate_cases import random_graphs
from gate_cases.random_graphs import DIM, Builder, run_one_cell
from gate_cases.running import corpus, open_evaluator
from gate_cases.variants import VALID

from cliffguard.benchmarks import Candidate
from cliffguard.benchmarks.tasks.hyperconnection.cell_graph import budget, operators
from cliffguard.benchmarks.tasks.hyperconnection.cell_graph.models import load_module
from cliffguard.benchmarks.tasks.hyperconnection.cell_graph.module import translate
from cliffguard.benchmarks.tasks.hyperconnection.cell_graph.reader import read_layer
from cliffguard.benchmarks.tasks.hyperconnection.translation import TRACER, TRANSLATOR
from cliffguard.benchmarks.tasks.nanogpt.recipe import PRESETS

NAMES = random_graphs.allowed_names()
DETERMINISTIC = [name for name in NAMES if name not in operators.RANDOM]
X = {"tensor": "x"}
FIRST_STREAM = ["slice.Tensor", {"self": X, "dim": 0, "start": 0, "end": 1}, 1]
PLAIN = [
    FIRST_STREAM,
    ["branch", {"h": {"tensor": "v0_0"}}, 2],
    ["add.Tensor", {"self": X, "other": {"tensor": "v1_0"}}, 3],
]


def layer_of(graph, parameters=(), constants=(), scoring=None):
    return {"parameters": [*parameters], "constants": [*constants], "training": graph, "scoring": scoring or graph}


def plain_with(*steps, output="v2_0", **tensors):
    return layer_of({"steps": [*PLAIN, *steps], "output": output}, **tensors)


def generated(layer):
    kind = load_module(translate([layer], 1, DIM, bf16=False)["source"])
    return kind(4, dim=DIM, branch=torch.nn.Identity(), layer_index=0)


@pytest.fixture
def unlimited(monkeypatch):
    monkeypatch.setattr(budget, "FREE_COST", 10**7)


def gradients(output, *inputs):
    return torch.autograd.grad(output.sum(), inputs, allow_unused=True, materialize_grads=True)


def check_against_one_cell_at_a_time(seed, name):
    rng = random.Random(f"{name} {seed}")
    builder = Builder(rng)
    for earlier in rng.choices(sorted(operators.ALONG_AXES | operators.PRODUCTS | operators.VIEWS), k=seed % 3):
        builder.attempt(earlier, tries=20)
    if (result := builder.attempt(name)) is None:
        return False
    traced = layer_of(builder.graph(result), [builder.parameter])
    try:
        layer, module = read_layer(traced, DIM, bf16=False), generated(traced)
    except budget.Refusal:  # the reader has a cell of its own, where an index may be out of range
        return False
    # As many cells as a stream has, so that a wrong axis still fits.
    cells = torch.randn(4, 4, DIM, generator=torch.Generator().manual_seed(seed), requires_grad=True)
    try:
        expected = torch.stack([run_one_cell(layer, layer.training, cell, [module.p0]) for cell in cells])
        expected_gradients = gradients(expected, cells, module.p0)
    except (RuntimeError, IndexError):  # these cells are outside its domain, or it has no derivative
        return True
    got = module.route(cells[None])[0]
    if not expected.isfinite().all():
        return True
    pairs = zip((got, *gradients(got, cells, module.p0)), (expected, *expected_gradients), strict=True)
    for mine, theirs in pairs:
        if theirs.isfinite().all():
            error = (mine - theirs).norm() / (1 + theirs.norm())
            assert error < 2e-3, (seed, builder.steps[-10:-5])
    return True


@pytest.mark.filterwarnings("error:There is a performance drop", "ignore::UserWarning:torch")
def test_every_allowed_operator_is_mapped_to_what_it_does_on_each_cell_alone(unlimited):
    """Pointwise operators share one rule, so the others get more tries."""
    tried = {
        name: sum(
            check_against_one_cell_at_a_time(seed, name) for seed in range(1 if operators.is_pointwise(name) else 4)
        )
        for name in DETERMINISTIC
    }
    assert sum(map(bool, tried.values())) > 0.9 * len(tried), [name for name, count in tried.items() if not count]


@pytest.mark.parametrize(
    "draw",
    [
        ["rand.default", {"size": []}, 4],
        ["randn.default", {"size": [4, 1, DIM]}, 4],
        ["exponential.default", {"self": {"tensor": "c0"}}, 4],
        ["normal_functional.default", {"self": {"tensor": "c0"}}, 4],
    ],
)
def test_each_cell_draws_its_own_noise_and_only_in_training(draw):
    noisy = {"steps": [*PLAIN, draw, ["add.Tensor", {"self": X, "other": {"tensor": "v3_0"}}, 5]], "output": "v4_0"}
    layer = layer_of(noisy, constants=[torch.ones(DIM)], scoring={"steps": PLAIN, "output": "v2_0"})
    output = generated(layer).route(torch.zeros(2, 3, 4, DIM))
    assert len(output[..., 0, 0].unique()) == 6
    refusal = translate([layer_of(noisy, constants=[torch.ones(DIM)])], 1, DIM, bf16=False)
    assert (refusal["check"], refusal["line"]) == ("noise", 4)


def test_an_empty_index_does_not_shift_the_cells_axis():
    """torch.vmap gives this result one axis fewer than it has on one cell."""
    steps = [
        ["reshape.default", {"self": X, "shape": [4 * DIM]}],
        ["slice.Tensor", {"self": {"tensor": "v3_0"}, "dim": 0, "start": 0, "end": 0}],
        ["_to_copy.default", {"self": {"tensor": "v4_0"}, "dtype": {"dtype": "int64"}}],
        ["index.Tensor", {"self": {"tensor": "c0"}, "indices": [{"tensor": "c1"}, {"tensor": "v5_0"}]}],
        ["constant_pad_nd.default", {"self": {"tensor": "v6_0"}, "pad": [0, 0, 0, 0, 1, 0]}],
        ["mean.dim", {"self": X, "dim": []}],
        ["complex.default", {"real": {"tensor": "v8_0"}, "imag": {"tensor": "v7_0"}}],
        ["roll.default", {"self": {"tensor": "v9_0"}, "shifts": [1], "dims": [3]}],
        ["abs.default", {"self": {"tensor": "v10_0"}}],
        ["sum.dim_IntList", {"self": {"tensor": "v11_0"}, "dim": []}],
        ["add.Tensor", {"self": X, "other": {"tensor": "v12_0"}}],
    ]
    constants = [torch.zeros(2, 2, 4, 1), torch.zeros(1, 0, dtype=torch.int64)]
    module = generated(plain_with(*([*step, 9] for step in steps), output="v13_0", constants=constants))
    cells = torch.randn(1, 4, 4, DIM)
    torch.testing.assert_close(module.route(cells), cells + 4 * cells.mean((2, 3), keepdim=True).abs())


FORGED = {
    "a file": (plain_with(["from_file.default", {"filename": "/dev/zero", "size": 4}, 9]), "untraceable"),
    "strides": (plain_with(["as_strided.default", {"self": X, "size": [9], "stride": [99]}, 9]), "untraceable"),
    "old memory": (plain_with(["empty.memory_format", {"size": [4]}, 9]), "untraceable"),
    "a write": (plain_with(["add.out", {"self": X, "other": X, "out": X}, 9]), "untraceable"),
    "a script operator": (plain_with(["add.str", {"a": "L", "b": "U"}, 9]), "untraceable"),
    "code in a name": (plain_with(["add.Tensor; print()", {}, 9]), "untraceable"),
    "code in a word": (plain_with(["gelu.default", {"self": X, "approximate": "'); print('"}, 9]), "untraceable"),
    "a tensor as a size": (
        plain_with(["select.int", {"self": X, "dim": 0, "index": {"tensor": "c0"}}, 9], constants=[torch.tensor(1)]),
        "untraceable",
    ),
    "a later result": (plain_with(["neg.default", {"self": {"tensor": "v3_0"}}, 9]), "untraceable"),
    "the cells' axis": (plain_with(["roll.default", {"self": X, "shifts": [1], "dims": [-4]}, 9]), "untraceable"),
    "a huge tensor": (plain_with(["full.default", {"size": [10**6] * 3, "fill_value": 0}, 9]), "budget"),
    "a huge view": (plain_with(["expand.default", {"self": X, "size": [10**9, 4, 1, DIM]}, 9]), "budget"),
    "a negative size, which would refund cost": (
        plain_with(["expand.default", {"self": {"tensor": "c0"}, "size": [-4000, 0]}, 9], constants=[torch.zeros(0)]),
        "untraceable",
    ),
    "many steps": (plain_with(*[["detach.default", {"self": X}, 9]] * 2000), "budget"),
    "doubles that pack two numbers": (plain_with(constants=[torch.zeros(1500, dtype=torch.float64)]), "budget"),
    "numbers in the steps": (
        plain_with(
            *[["full.default", {"size": [], "fill_value": i / 7}, 9] for i in range(200)], constants=[torch.zeros(2800)]
        ),
        "budget",
    ),
    "two branch calls": (plain_with(PLAIN[1]), "contract"),
    "no branch call": (layer_of({"steps": [], "output": "x"}), "contract"),
    "another shape": (plain_with(output="v1_0"), "contract"),
}


@pytest.mark.parametrize("name", FORGED)
def test_a_forged_graph_is_refused(name):
    layer, check = FORGED[name]
    assert "source" in translate([plain_with()], 1, DIM, bf16=False)
    assert translate([layer], 1, DIM, bf16=False)["check"] == check


JUNK = [
    None,
    True,
    -1,
    0,
    1,
    3,
    64,
    10**4,
    -(10**9),
    2**62,
    10**30,
    0.5,
    math.nan,
    math.inf,
    "",
    "x",
    "tanh",
    "branch",
    [],
    {},
]
JUNK += [
    [-1],
    [0, 0],
    [[1]],
    [10**5, 10**5],
    [1] * 40,
    X,
    [X, None],
    {"tensor": "p0"},
    {"tensor": "v1_0"},
    {"tensor": 1},
]
JUNK += [{"dtype": "int64"}, {"dtype": "bool"}, {"dtype": "nn"}, {"complex": [1.0, 2.0]}, {"complex": 1}]
JUNK += [torch.zeros(0), torch.ones(3, 3, dtype=torch.int8), torch.ones([1] * 20), torch.ones(4, dtype=torch.bool)]


def places(value):
    if isinstance(value, dict | list):
        for key in value.copy() if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutated(traced, rng):
    traced = copy.deepcopy(traced)
    for _ in range(rng.choice([1, 1, 2, 5])):
        holder, key = rng.choice(list(places(traced)) or [([0], 0)])
        if rng.random() < 0.1:
            del holder[key]
        elif isinstance(holder[key], str) and "." in holder[key]:
            holder[key] = rng.choice(NAMES)
        else:
            holder[key] = copy.deepcopy(rng.choice(JUNK))
    return traced


def fuzz(evaluator, count):
    """The checks of the refusals. A mutation that leaves a well-formed graph counts as "accepted"."""
    settings, rng, verdicts = asdict(PRESETS["quick"]) | {"layers": 1, "precision": "bf16"}, random.Random(0), []
    codes = [corpus(f"valid/{name}.py") for name in ("spd_cholesky", "topk_straight_through", "gumbel_simplex")]
    codes += [VALID["matrices filled in place"], VALID["a recurrence and a convolution over streams"]]
    with evaluator.sandbox.slot() as slot:
        for code in codes:
            with closing(Candidate(slot, code, 0, "validation", 3600, allow_nonfinite=True)) as process:
                traced = process.call(TRACER, settings, "cpu")[:1]
                for _ in range(count // len(codes)):
                    reply = process.call(TRANSLATOR, mutated(traced, rng), 1, 64, True)
                    verdicts.append(reply.get("check", "accepted"))
                    if "source" in reply:
                        load_module(reply["source"])
    return verdicts


def test_fuzzing_the_reader_ends_in_refusals_and_never_in_a_crash(text):
    with open_evaluator(text) as evaluator:
        verdicts = fuzz(evaluator, 1000)
    assert set(verdicts) == {"untraceable", "budget", "contract", "noise", "accepted"}
    assert verdicts.count("accepted") < 250
