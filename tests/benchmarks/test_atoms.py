import itertools
import json
import math

import pytest
import torch
import torch.nn.functional as F
from einops import rearrange
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from cliffguard.benchmarks import task_literature
from cliffguard.benchmarks.tasks.hyperconnection.atoms import BASELINES, RECIPES, atoms, compose

AXES = {axis.name: [atom.name for atom in axis.atoms] for axis in atoms().axes}
DIM = 16
EYE = torch.eye(4)


def load(program):
    namespace = {}
    exec(program.code, namespace)
    return namespace


def connection(program, noise=0.0, layer_index=1):
    torch.manual_seed(0)
    module = load(program)["EvoHyperConnection"](4, dim=DIM, branch=nn.Linear(DIM, DIM), layer_index=layer_index)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(noise * torch.randn_like(parameter))
    return module


def mixer(name):
    return load(compose({**RECIPES["mHC"], "mixer": name}))["Mixer"]()


def matrices(name, spread=1.0):
    module = mixer(name)
    logits = spread * torch.randn(50, len(module.start(EYE[0])), generator=torch.Generator().manual_seed(0))
    return logits, module(logits)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.fixed_dictionaries({axis: st.sampled_from(names) for axis, names in AXES.items()}), st.booleans())
def test_any_recipe_trains_within_budget_and_treats_each_cell_alone(recipe, bf16):
    module, residuals = connection(compose(recipe), noise=0.3), torch.randn(3 * 4, 5, DIM)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        output = module(residuals)
    assert (output.shape, output.dtype) == (residuals.shape, residuals.dtype)
    output.square().sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in module.parameters())
    assert sum(p.numel() for name, p in module.named_parameters() if "branch" not in name) <= 160 * DIM
    torch.testing.assert_close(module(residuals[4:8, 2:3]), module(residuals)[4:8, 2:3], atol=1e-3, rtol=1e-4)


def test_every_recipe_is_a_program_of_its_own():
    programs = [compose(dict(zip(AXES, choice, strict=True))) for choice in itertools.product(*AXES.values())]
    for field in ("name", "code", "summary", "theory"):
        assert len({getattr(program, field) for program in programs}) == len(programs)


@pytest.mark.parametrize("axis", AXES)
def test_every_atom_changes_what_is_computed(axis):
    residuals = torch.randn(8, 3, DIM)
    outputs = [connection(compose({**RECIPES["mHC"], axis: atom}), noise=0.3)(residuals) for atom in AXES[axis]]
    assert not any(torch.allclose(a, b, atol=1e-3) for a, b in itertools.combinations(outputs, 2))


@pytest.mark.parametrize("name", AXES["mixer"])
def test_a_mixer_starts_near_the_identity_and_survives_large_logits(name):
    module = mixer(name)
    torch.testing.assert_close(module(module.start(EYE[2])[None])[0], EYE, atol=0.06, rtol=0)
    assert matrices(name, spread=300)[1].isfinite().all()


@pytest.mark.parametrize("name", ["cayley", "householder", "givens", "quaternion"])
def test_rotations_are_rotations(name):
    _, h = matrices(name)
    torch.testing.assert_close(h @ h.mT, EYE.expand_as(h))
    torch.testing.assert_close(h.det(), torch.ones(len(h)))


@pytest.mark.parametrize(
    ("name", "axes"), [("permutations", [1, 2]), ("sinkhorn", [1, 2]), ("kronecker", [1, 2]), ("row-stochastic", [2])]
)
def test_stochastic_mixers_are_stochastic(name, axes):
    _, h = matrices(name, spread=0.5)  # 20 Sinkhorn iterations converge only for moderate logits
    assert (h >= 0).all() and all((h.sum(axis) - 1).abs().max() < 1e-4 for axis in axes)


@pytest.mark.parametrize("name", ["diagonal", "delta"])
def test_contractions_do_not_amplify(name):
    assert torch.linalg.matrix_norm(matrices(name)[1], 2).max() < 1 + 1e-5


def test_the_closed_forms_equal_their_definitions():
    logits, h = matrices("cayley")
    upper = torch.zeros(len(h), 4, 4)
    upper[:, *torch.triu_indices(4, 4, 1)] = logits
    torch.testing.assert_close(h, torch.linalg.solve(EYE - upper + upper.mT, EYE + upper - upper.mT))

    def turn(i, j, angle):
        return torch.matrix_exp(angle * (EYE[j].outer(EYE[i]) - EYE[i].outer(EYE[j])))

    (angles, *_), (h, *_) = matrices("givens")
    planes = [turn(*plane, angle) for plane, angle in zip([(0, 1), (2, 3), (0, 2), (1, 3)], angles, strict=True)]
    torch.testing.assert_close(h, planes[2] @ planes[3] @ planes[0] @ planes[1], atol=1e-4, rtol=0)


def published_maps(name, router, x, own):
    """H_pre, H_post and H_res of one token, from the papers' equations."""
    if name == "HC":
        dynamic = (F.rms_norm(x, [DIM], router.gain, 1e-6) @ router.weight.T).tanh().T.flatten()
    else:
        dynamic = router.weight @ F.rms_norm(x.flatten(), [4 * DIM], router.gain, 1e-6)
    sizes = [4, 4, len(dynamic) - 8]
    learned = zip(router.static.split(sizes), router.scale, dynamic.split(sizes), strict=True)
    pre, post, res = (static + scale * part for static, scale, part in learned)
    if name == "HC":
        return own + pre, 1 + post, EYE + res.view(4, 4)
    if name == "mHC":
        h_res = (res.view(4, 4) - 8 * (1 - EYE)).exp()
        for _ in range(20):
            h_res = F.normalize(F.normalize(h_res, p=1, dim=0), p=1, dim=1)
    else:
        weights = (res - 8 * (torch.arange(24) > 0)).softmax(0)
        h_res = sum(w * EYE[list(order)] for w, order in zip(weights, itertools.permutations(range(4)), strict=True))
    return (2 * own - 1 + pre).sigmoid(), 2 * (2 * own - 1 + post).sigmoid(), h_res


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_follows_its_paper(name):
    fresh = connection(BASELINES[name]).router
    assert not fresh.static.any() and not fresh.weight.any() and (fresh.scale == 0.01).all()

    module, x = connection(BASELINES[name], noise=0.5, layer_index=6), torch.randn(4, DIM)
    h_pre, h_post, h_res = published_maps(name, module.router, x, own=EYE[2])
    expected = h_res @ x + h_post.outer(module.branch(h_pre @ x))
    torch.testing.assert_close(module(rearrange(x, "s d -> s 1 d"))[:, 0], expected, atol=1e-4, rtol=1e-4)


def test_the_written_out_gradient_of_the_norm_is_right():
    inverse_rms = load(BASELINES["mHC-lite"])["InverseRMS"].apply
    assert torch.autograd.gradcheck(inverse_rms, torch.randn(3, 4, 5, dtype=torch.float64, requires_grad=True))


def test_mhc_lite_has_132_parameters_a_dimension():
    count = sum(parameter.numel() for parameter in connection(BASELINES["mHC-lite"]).router.parameters())
    assert math.isclose(count, 132 * DIM, abs_tol=40)


def test_sources_are_in_the_literature_and_published_recipes_name_real_atoms():
    (path,) = task_literature("hyperconnection")
    papers = {json.loads(line)["id"] for line in path.read_text(encoding="utf-8").splitlines()}
    library = atoms()
    assert {source for axis in library.axes for atom in axis.atoms for source in atom.sources} <= papers
    assert set(library.published) <= papers
    assert all(atom in AXES[axis] for recipe in library.published.values() for axis, atom in recipe.items())
    for baseline in BASELINES.values():
        assert any(recipe.items() <= baseline.recipe.items() for recipe in library.published.values())
