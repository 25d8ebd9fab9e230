"""Hides from the optimizer which row or column of a tensor is which, so that it cannot write a circuit into the model.

Covered: positions written into the file, and matching against first weights that the candidate has made again.
Not covered: what it works out from gradients, and changes that treat all rows and all columns alike.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def scrambled(weight: Tensor, rng: np.random.Generator) -> Tensor:
    """The same values in a secret order. They were drawn independently, so these are equally good first weights.

    A secret seed alone would not do: torch keeps only 32 bits of it, few enough to search.
    """
    return torch.from_numpy(rng.permutation(weight.flatten().numpy())).view_as(weight)


class Shuffle:
    """A secret permutation of each axis of each tensor. It acts on all tensors at once, as one flat vector."""

    def __init__(self, shapes: Sequence[torch.Size], rng: np.random.Generator) -> None:
        self._shapes = shapes
        places = torch.arange(sum(shape.numel() for shape in shapes), dtype=torch.int32)
        self._order = flat([_permute_axes(tensor, rng) for tensor in self.split(places)])
        self._inverse = torch.empty_like(places)
        self._inverse[self._order] = places

    def apply(self, values: Tensor) -> Tensor:
        """From the model's order to the optimizer's."""
        return values.index_select(0, self._order)

    def undo(self, values: Tensor) -> Tensor:
        return values.index_select(0, self._inverse)

    def split(self, values: Tensor) -> list[Tensor]:
        pieces = values.split([shape.numel() for shape in self._shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]


def _permute_axes(tensor: Tensor, rng: np.random.Generator) -> Tensor:
    for axis, size in enumerate(tensor.shape):
        tensor = tensor.index_select(axis, torch.from_numpy(rng.permutation(size)))
    return tensor
