"""What the trusted side calls to train and score a model. No candidate's code runs in this process."""

from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from . import model, trainer
from .trainer import Settings

_loaded: dict[str, model.GPT] = {}


def train(
    build: str, arguments: list[Any], settings: Settings, vocab: int, seed: int, device: str, tokens: Tensor
) -> Tensor:
    """Each step's loss. The model that `build(settings, vocab, seed, *arguments)` made is then ready for `step`."""
    trainer.keep_freed_memory()
    gpt = resolve_name(build)(settings, vocab, seed, *arguments).to(device)
    losses = trainer.train(gpt, trainer.adamw(gpt, settings), tokens.to(device), settings, seed)
    _ready(gpt)
    return losses.cpu()


def load(settings: Settings, vocab: int, device: str, weights: dict[str, Tensor]) -> None:
    """Makes the plain residual network with these weights ready for `step`."""
    trainer.keep_freed_memory()
    gpt = model.build(settings, vocab, 0, device)
    gpt.load_state_dict(weights)
    _ready(gpt)


@torch.no_grad()
def step(tokens: Tensor, position: int) -> Tensor:
    gpt = _loaded["model"]
    return gpt.step(tokens.to(gpt.embedding.device), position).cpu()


def unload() -> None:
    """The process goes on to another job, and the GPU may be shared."""
    _loaded.clear()


def _ready(gpt: model.GPT) -> None:
    _loaded["model"] = gpt.eval()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False  # scoring is in full fp32
