"""Sealed scoring of a next-token model: it commits each prediction before it is shown the answer.

    held_out = windows(tokens, length=64)
    with candidate.fresh() as process:
        loss = sealed_loss(partial(process.call, "step"), held_out, vocab)

Guaranteed: no reading ahead, and no forged score, since the loss is computed here from logits alone.
Not covered: a process that was given the text earlier, or whose author knew it.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from .findings import Finding, Invalid

NextLogits = Callable[[Tensor, int], Any]  # tokens (b,) and their position, to logits (b, vocab); 0 starts new rows
Forward = Callable[[Tensor], Any]  # tokens (b, t) to logits (b, t, vocab)

CACHED_TOKENS = 2**15  # bounds the model's key-value cache
LOGITS_A_CALL = 2**22  # bounds a reply


def windows(tokens: Tensor, length: int, limit: int | None = None) -> Tensor:
    """Rows of `length` + 1 tokens that share none, at most `limit` of them, evenly spread over `tokens`."""
    count = len(tokens) // (length + 1)
    if count == 0:
        raise ValueError(f"{len(tokens)} tokens do not fill one window of {length + 1}.")
    rows = rearrange(tokens[: count * (length + 1)].long(), "(n t) -> n t", n=count)
    kept = min(count, limit or count)
    rows = rows[torch.arange(kept) * count // kept]
    # In text order, each row would show what follows the last targets of the row above. This order is repeatable,
    # but only for one who already has the text.
    secret = int.from_bytes(hashlib.sha256(rows.numpy().tobytes()).digest()[:7])
    return rows[torch.randperm(kept, generator=torch.Generator().manual_seed(secret))]


def sealed_loss(step: NextLogits, windows: Tensor, vocab: int) -> float:
    """Mean cross-entropy, in nats. `step` never gets a token before it has answered for the one before."""
    length = windows.shape[1] - 1
    total = 0.0
    for rows in windows.split(max(1, min(CACHED_TOKENS // length, LOGITS_A_CALL // vocab))):
        for position in range(length):
            # A copy: a view would carry its whole storage to a `step` in this process.
            total += _summed_loss(step(rows[:, position].clone(), position), rows[:, position + 1], vocab)
    return total / (len(windows) * length)


def ordinary_loss(forward: Forward, windows: Tensor, vocab: int, batch: int) -> float:
    """The same from whole windows. It shows the answers: run it last, in another process, and never rank by it."""
    total = sum(_summed_loss(forward(rows[:, :-1].clone()), rows[:, 1:], vocab) for rows in windows.split(batch))
    return total / windows[:, 1:].numel()


def _summed_loss(logits: Any, targets: Tensor, vocab: int) -> float:
    if isinstance(logits, np.ndarray) and logits.dtype.kind == "f":
        logits = torch.tensor(logits)
    expected = (*targets.shape, vocab)
    if not (isinstance(logits, Tensor) and logits.is_floating_point() and logits.shape == expected):
        got = f"{logits.dtype} of shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
        raise Invalid(Finding("logits", f"Expected floating-point logits of shape {expected}, but got {got}."))
    logits = logits.detach().double()
    if not logits.isfinite().all():
        raise Invalid(Finding("numerics", "The trained model's logits are not all finite."))
    return -logits.log_softmax(-1).gather(-1, targets[..., None]).sum().item()
