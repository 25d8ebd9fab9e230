"""Holds the model and the training data, and computes gradients. Its process never loads the candidate."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...nanogpt.guest import model as gpt
from ...nanogpt.guest.trainer import Settings, backward_pass, keep_freed_memory

_model: nn.Module
_backward: Callable[[int], Tensor]  # sets the clipped gradients of a step's batch, and returns its loss


def start_gpt(settings: Settings, vocab: int, seed: int, device: str, tokens: Tensor) -> dict[str, Any]:
    model = gpt.build(settings, vocab, seed, device)
    windows = tokens.to(device).unfold(0, settings["length"] + 1, 1)
    batches = _batches(len(windows), settings, seed).to(device)
    backward = backward_pass(model, settings, windows[batches[0]])
    return _begin(model, lambda step: backward(windows[batches[step]]), [model.embedding, model.positions])


def start_mlp(settings: Settings, classes: int, seed: int, device: str, x: Tensor, y: Tensor) -> dict[str, Any]:
    torch.manual_seed(seed)
    widths = [x.shape[1], *[settings["dim"]] * settings["layers"]]
    hidden = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.GELU())]
    model = nn.Sequential(*hidden, nn.Linear(widths[-1], classes)).to(device)
    x, y, batches = x.to(device), y.to(device), _batches(len(x), settings, seed).to(device)

    def backward(step: int) -> Tensor:
        model.zero_grad()
        loss = F.cross_entropy(model(x[batches[step]]), y[batches[step]])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), settings["clip"], foreach=True)
        return loss.detach()

    return _begin(model, backward, [model[0].weight, model[-1].weight])


def gradients(weights: Tensor, step: int) -> tuple[Tensor, Tensor]:
    """The loss of the step's batch at these weights, and its gradients. Both vectors are flat."""
    _assign(weights)
    loss = _backward(step)
    return loss, torch.cat([p.grad.flatten() for p in _model.parameters() if p.grad is not None])


def state_dict(weights: Tensor) -> dict[str, Tensor]:
    _assign(weights)
    return dict(_model.state_dict())


@torch.no_grad()
def logits(weights: Tensor, x: Tensor) -> Tensor:
    _assign(weights)
    return _model(x.to(next(_model.parameters()).device))


def _begin(model: nn.Module, backward: Callable[[int], Tensor], embeddings: list[Any]) -> dict[str, Any]:
    global _model, _backward
    keep_freed_memory()
    _model, _backward = model, backward
    weights = list(model.parameters())
    roles = ["embedding" if any(w is e for e in embeddings) else "matrix" if w.ndim > 1 else "vector" for w in weights]
    return {"weights": weights, "roles": roles}


def _batches(examples: int, settings: Settings, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(examples, (settings["steps"], settings["batch"]), generator=generator)


@torch.no_grad()
def _assign(weights: Tensor) -> None:
    parameters = list(_model.parameters())
    pieces = weights.to(parameters[0].device).split([parameter.numel() for parameter in parameters])
    for parameter, piece in zip(parameters, pieces, strict=True):
        parameter.copy_(piece.view_as(parameter))
