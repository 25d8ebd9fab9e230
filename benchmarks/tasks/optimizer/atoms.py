"""Optimizers composed from the pieces in `parts.py`, and the three starting nodes."""

from dataclasses import dataclass, replace
from functools import partial

from ...programs import Atoms, Axis, Program, Recipe, function_atom, function_sources, knob, summary
from . import parts

ADAM, ADAMW, ADAFACTOR, LION, SOAP = (
    f"arXiv:{number}" for number in ("1412.6980", "1711.05101", "1804.04235", "2302.06675", "2409.11321")
)
MUON, SCALED_MUON, NORMUON, ADAMUON = "web:muon", "arXiv:2502.16982", "arXiv:2510.05491", "arXiv:2507.11005"
CAUTIOUS, CAUTIOUS_DECAY, ADEMAMIX, LOOKAHEAD = (
    f"arXiv:{number}" for number in ("2411.16085", "2510.12402", "2409.03137", "1907.08610")
)
MARS, ADABELIEF, ADAN, CENTRALISATION = (
    f"arXiv:{number}" for number in ("2411.10438", "2010.07468", "2208.06677", "2004.01461")
)


MECHANISMS = [
    Axis(
        "gradient",
        [
            function_atom(parts.raw),
            function_atom(parts.centralised, CENTRALISATION),
            function_atom(parts.variance_reduced, MARS, ADAN),
        ],
    ),
    Axis(
        "momentum",
        [
            function_atom(parts.heavy_ball, ADAM),
            function_atom(parts.nesterov, MUON),
            function_atom(parts.interpolated, LION),
            function_atom(parts.two_speed, ADEMAMIX),
        ],
    ),
    Axis(
        "direction",
        [
            function_atom(parts.adam, ADAM),
            function_atom(parts.belief, ADABELIEF),
            function_atom(parts.factored, ADAFACTOR),
            function_atom(parts.sign, LION),
            function_atom(parts.orthogonal, MUON, SCALED_MUON),
            function_atom(parts.orthogonal_by_row, NORMUON),
            function_atom(parts.orthogonal_sign, ADAMUON),
            function_atom(parts.eigenbasis, SOAP),
        ],
    ),
    Axis("mask", [function_atom(parts.unmasked), function_atom(parts.cautious, CAUTIOUS)]),
    Axis("decay", [function_atom(parts.decoupled, ADAMW), function_atom(parts.cautious_decay, CAUTIOUS_DECAY)]),
    Axis("averaging", [function_atom(parts.last_iterate), function_atom(parts.lookahead, LOOKAHEAD)]),
]
KNOBS = [
    knob("matrix_rate", "Hidden matrices learn at {} times the base rate.", 1, 0.5, 2, 4, 8, 16),
    knob("other_rate", "Embeddings and vectors take Adam's direction, at {} times the base rate.", 1, 0.5, 2, 4, 8),
    knob("beta", "Momentum decays by {}.", 0.9, 0.6, 0.8, 0.95),
    knob("weight_decay", "Weight decay is {}, on all but vectors.", 0.1, 0, 0.3),
]
_ADAMW = {axis.name: axis.atoms[0].name for axis in MECHANISMS}
_MUON = _ADAMW | {"momentum": "nesterov", "direction": "orthogonal"}


def _without(recipe: Recipe, *axes: str) -> Recipe:
    return {axis: atom for axis, atom in recipe.items() if axis not in axes}


# A paper that offers its idea as a wrapper for any optimizer leaves the momentum and the direction open.
PUBLISHED = {
    ADAMW: _ADAMW,
    MUON: _without(_MUON, "momentum"),
    ADAFACTOR: _ADAMW | {"direction": "factored"},
    ADABELIEF: _ADAMW | {"direction": "belief"},
    SOAP: _ADAMW | {"direction": "eigenbasis"},
    LION: _without(_ADAMW | {"direction": "sign"}, "momentum"),
    NORMUON: _without(_MUON | {"direction": "orthogonal_by_row"}, "momentum"),
    ADAMUON: _without(_MUON | {"direction": "orthogonal_sign"}, "momentum"),
    ADEMAMIX: _ADAMW | {"momentum": "two_speed"},
    ADAN: _ADAMW | {"momentum": "nesterov"},
    **{
        paper: _without(_ADAMW | choice, "momentum", "direction")
        for paper, choice in {
            MARS: {"gradient": "variance_reduced"},
            CENTRALISATION: {"gradient": "centralised"},
            CAUTIOUS: {"mask": "cautious"},
            CAUTIOUS_DECAY: {"decay": "cautious_decay"},
            LOOKAHEAD: {"averaging": "lookahead"},
        }.items()
    },
}


@dataclass(frozen=True)
class Tuning:
    """A preset's learning rates. `adamw` and `muon` hold the knobs that differ from each axis's first atom."""

    base_rate: float
    sgd_rate: float
    adamw: Recipe
    muon: Recipe


TUNINGS = {  # from tests/perf/tune_optimizers.py
    "quick": Tuning(
        5e-3,
        0.1,
        {"matrix_rate": "2", "other_rate": "8", "beta": "0.8", "weight_decay": "0"},
        {"matrix_rate": "8", "other_rate": "2", "beta": "0.8", "weight_decay": "0"},
    ),
    "mlp": Tuning(1e-2, 0.2, {"matrix_rate": "2", "beta": "0.6"}, {"matrix_rate": "4", "beta": "0.8"}),
    # Not tuned: nanoGPT's rate, which Muon shares since its update is scaled to Adam's size.
    "cpu": Tuning(1e-3, 0.2, {}, {}),
    "gpu": Tuning(1e-3, 0.2, {}, {}),
}

_COMPOSED = """\
from typing import Any

import torch
from torch import Tensor

State = dict[str, Any]


{functions}

class EvoOptimizer(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {{"lr": {other_lr:g}, "beta": {beta}, "weight_decay": {weight_decay}}})
        for group in self.param_groups:
            if group["role"] == "matrix":
                group["lr"] = {matrix_lr:g}
            if group["role"] == "vector":
                group["weight_decay"] = 0

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            direction = {direction} if group["role"] == "matrix" else adam
            for weight in group["params"]:
                state = self.state[weight]
                state["step"] = state.get("step", 0) + 1
                state["progress"] = state["step"] / group["steps"]
                grad = {gradient}(weight.grad, state)
                update = {mask}(direction({momentum}(grad, state, group["beta"]), grad, state), grad)
                weight.sub_(update.add({decay}(weight, update), alpha=group["weight_decay"]), alpha=group["lr"])
                {averaging}(weight, state)
"""
_SGD = """\
import torch


class EvoOptimizer(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {{"lr": {lr:g}, "momentum": 0.9}})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for weight in group["params"]:
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.mul_(group["momentum"]).add_(weight.grad)
                weight.sub_(velocity, alpha=group["lr"])
"""


def atoms(preset: str) -> Atoms:
    return Atoms([*MECHANISMS, *KNOBS], partial(compose, TUNINGS[preset].base_rate), PUBLISHED)


def compose(base_rate: float, recipe: Recipe) -> Program:
    functions = function_sources(parts, ["adam", *(recipe[axis.name] for axis in MECHANISMS)])
    rates = {f"{kind}_lr": base_rate * float(recipe[f"{kind}_rate"]) for kind in ("matrix", "other")}
    unusual = [recipe[name] for name, usual in _ADAMW.items() if name != "direction" and recipe[name] != usual]
    return Program(
        "-".join([recipe["direction"], *unusual]).replace("_", "-"),
        _COMPOSED.format(functions=functions, **rates, **recipe),
        summary([*MECHANISMS, *KNOBS], recipe),
        "Each step is `w -= lr * (mask(direction(momentum(g))) + weight_decay * decay(w))`. "
        "The direction is chosen for hidden matrices; all other parameters take Adam's.",
        dict(recipe),
    )


def starts(preset: str) -> list[Program]:
    tuning = TUNINGS[preset]
    knobs = {axis.name: axis.atoms[0].name for axis in KNOBS}
    return [
        Program(
            "SGD",
            _SGD.format(lr=tuning.sgd_rate),
            "Stochastic gradient descent with momentum 0.9, at one learning rate for all parameters.",
            "`v = 0.9 v + g`, then `w -= lr * v`.",
        ),
        replace(compose(tuning.base_rate, _ADAMW | knobs | tuning.adamw), name="AdamW"),
        replace(compose(tuning.base_rate, _MUON | knobs | tuning.muon), name="Muon"),
    ]
