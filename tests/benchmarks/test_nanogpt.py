import math
from dataclasses import asdict

import pytest
import torch
from torch import nn

from cliffguard.benchmarks import InputError, TaskOptions
from cliffguard.benchmarks.tasks.nanogpt.guest import trainer
from cliffguard.benchmarks.tasks.nanogpt.guest.model import GPT, Residual, build
from cliffguard.benchmarks.tasks.nanogpt.recipe import resolve

TINY = {"layers": 2, "heads": 2, "dim": 16, "batch": 4, "length": 8, "steps": 40, "lr": 0.02}
SETTINGS = asdict(resolve(TaskOptions(options=TINY)))
VOCAB = 11
TOKENS = (torch.arange(500) % VOCAB).short()


class Greedy(Residual):
    """Draws random numbers when built and when called, and uses none."""

    def __init__(self, branch):
        super().__init__(branch)
        torch.rand(100)

    def forward(self, x):
        torch.rand(7)
        return super().forward(x)


def losses(model, settings=SETTINGS, seed=0):
    return trainer.train(model, trainer.adamw(model, settings), TOKENS, settings, seed)


def test_the_default_preset_follows_the_device():
    assert resolve(TaskOptions()).preset == "quick"
    assert resolve(TaskOptions(device="cuda")).preset == "gpu"
    assert resolve(TaskOptions("CPU", device="cuda")).steps == 2000


def test_options_override_the_preset_and_precision_is_settled():
    training = resolve(TaskOptions("cpu", options={"steps": 50, "lr": 1, "Dim": 32}))
    assert (training.steps, training.warmup, training.lr, training.dim, training.layers) == (50, 5, 1.0, 32, 4)
    assert training.precision == "fp32"
    assert resolve(TaskOptions(options={"dim": 32, "precision": "BF16"})).precision == "bf16"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stpes": 5}, "Did you mean 'steps'"),
        ({"steps": 0}, "steps must be a whole number from 1"),
        ({"steps": 2.5}, "whole number"),
        ({"steps": True}, "whole number"),
        ({"lr": "fast"}, "lr must be a number"),
        ({"lr": math.nan}, "lr must be a number"),
        ({"dim": 30}, "multiple of heads"),
        ({"steps": 10, "warmup": 11}, "must not exceed steps"),
        ({"dim": 4096}, "the limit is 100,000,000"),
        ({"precision": "fp16"}, "Unknown precision"),
    ],
)
def test_a_bad_option_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        resolve(TaskOptions(options=options))


def test_a_misspelt_preset_is_refused():
    with pytest.raises(InputError, match="Did you mean 'quick'"):
        resolve(TaskOptions("quik"))


@torch.no_grad()
def test_stepping_with_the_cache_matches_a_whole_pass_and_can_start_again():
    model = build(SETTINGS, VOCAB, 0, "cpu")
    for parameter in model.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    batches = [torch.randint(VOCAB, (rows, 8)) for rows in (5, 3)]
    for tokens, whole in [(tokens, model(tokens)) for tokens in batches]:
        stepped = torch.stack([model.step(tokens[:, position], position) for position in range(8)], 1)
        torch.testing.assert_close(stepped, whole)


def test_backbone_and_batches_depend_on_the_seed_alone():
    plain = losses(build(SETTINGS, VOCAB, 0, "cpu"))
    assert torch.equal(plain, losses(GPT(SETTINGS, VOCAB, 0, lambda branch, _: Greedy(branch), streams=1)))
    assert not torch.equal(plain, losses(build(SETTINGS, VOCAB, 1, "cpu")))
    assert not torch.equal(plain, losses(build(SETTINGS, VOCAB, 0, "cpu"), seed=1))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_training_learns_at_the_stated_precision(precision):
    model, seen = build(SETTINGS, VOCAB, 0, "cpu"), set()
    model.branches[0].register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    curve = losses(model, {**SETTINGS, "precision": precision})
    assert curve[0] == pytest.approx(math.log(VOCAB), abs=0.2) and curve[-1] < 0.5
    assert seen == {torch.bfloat16 if precision == "bf16" else torch.float32}


def test_another_optimizer_gets_the_schedule_on_its_own_rate_and_clipped_gradients():
    model, rates, norms = build(SETTINGS, VOCAB, 0, "cpu"), [], []

    def record(optimizer, *_):
        rates.append(optimizer.param_groups[0]["lr"])
        norms.append(nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()]))

    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    optimizer.register_step_pre_hook(record)
    trainer.train(model, optimizer, TOKENS, {**SETTINGS, "clip": 0.01}, 0)
    assert rates[:5] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5])
    assert rates[4:] == sorted(rates[4:], reverse=True) and rates[-1] == pytest.approx(0.05, abs=0.001)
    assert max(norms) == pytest.approx(0.01, rel=0.001)


def test_divergence_stops_at_once():
    model = build(SETTINGS, VOCAB, 0, "cpu")
    factors = iter([1.0, 1.0, math.nan])
    model.register_forward_hook(lambda _, __, logits: logits * next(factors))
    assert losses(model).isfinite().tolist() == [True, True, False]
