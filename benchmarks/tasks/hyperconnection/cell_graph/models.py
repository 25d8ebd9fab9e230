"""The networks that are trained: a generated module's, the same without routing, and the plain residual."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from einops import reduce, repeat
from torch import Tensor

from ...nanogpt.guest.model import GPT, Residual
from .reader import STREAMS


class RoutedGPT(GPT):
    """Keeps a cell's streams together, so that nothing is packed or unpacked between modules."""

    averaged = False  # whether the streams are made equal after every module

    def blocks(self, x: Tensor) -> Tensor:
        connection: Any
        x = _copies(x)
        for connection in self.connections:
            x = connection.route(x)
            if self.averaged:
                x = _copies(reduce(x, "b t s d -> b t d", "mean"))
        return reduce(self.norm(x), "b t s d -> b t d", "sum")


class PlainGPT(GPT):
    """One stream, with the logits that four equal streams would sum to."""

    def blocks(self, x: Tensor) -> Tensor:
        return STREAMS * super().blocks(x)


def load_module(source: np.ndarray) -> Any:
    """The class in a module that `module.translate` wrote."""
    namespace: dict[str, Any] = {}
    exec(compile(source.tobytes(), "module.py", "exec"), namespace)
    return namespace["EvoHyperConnection"]


def routed(shape: Mapping[str, int], vocab: int, seed: int, source: np.ndarray, averaged: bool = False) -> GPT:
    kind, dim = load_module(source), shape["dim"]
    model = RoutedGPT(
        shape, vocab, seed, lambda branch, i: kind(STREAMS, dim=dim, branch=branch, layer_index=i), STREAMS
    )
    model.averaged = averaged
    return model


def plain(shape: Mapping[str, int], vocab: int, seed: int) -> GPT:
    return PlainGPT(shape, vocab, seed, lambda branch, _: Residual(branch), streams=1)


def _copies(x: Tensor) -> Tensor:
    return repeat(x, "b t d -> b t s d", s=STREAMS).contiguous()
