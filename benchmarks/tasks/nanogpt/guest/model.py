"""nanoGPT without biases, with a tied head. A connection module wraps each branch."""

import math
import random
from collections.abc import Callable, Mapping

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange, reduce, repeat
from torch import Tensor, nn

Connect = Callable[[nn.Module, int], nn.Module]  # (branch, layer_index) to the module that wraps it


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def _linear(inputs: int, outputs: int, std: float = 0.02) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=std)
    return layer


class Cache:
    """The keys and values of the positions seen so far."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.filled = 0
        self.store: Tensor | None = None

    def extend(self, new: Tensor) -> Tensor:  # (2, b, h, 1, e) -> (2, b, h, filled, e)
        if self.store is None:
            self.store = new.new_empty(*new.shape[:3], self.length, new.shape[4])
        self.store[:, :, :, self.filled : self.filled + 1] = new
        self.filled += 1
        return self.store[:, :, :, : self.filled]


class Attention(nn.Module):
    """Pre-norm causal self-attention, (b, t, d) -> (b, t, d). It adds no residual."""

    def __init__(self, dim: int, heads: int, out_std: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(dim, bias=False)
        self.qkv = _linear(dim, 3 * dim)
        self.out = _linear(dim, dim, out_std)
        self.cache: Cache | None = None  # set only while `GPT.step` is in use

    def forward(self, x: Tensor) -> Tensor:
        qkv = rearrange(self.qkv(self.norm(x)), "b t (n h e) -> b t n h e", n=3, h=self.heads)
        if qkv.is_cpu and torch.is_autocast_enabled("cpu"):  # the CPU's bf16 kernel is several times slower
            with torch.autocast("cpu", enabled=False):
                y = self._attend(qkv.float())
        else:
            y = self._attend(qkv)
        return self.out(y)

    def _attend(self, qkv: Tensor) -> Tensor:
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))  # (b, h, t, e)
        if self.cache is not None:
            k, v = self.cache.extend(torch.stack([k, v]))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=self.cache is None)
        return rearrange(y, "b h t e -> b t (h e)")


class MLP(nn.Module):
    """Pre-norm feed-forward branch, (b, t, d) -> (b, t, d). It adds no residual."""

    def __init__(self, dim: int, out_std: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim, bias=False)
        self.up = _linear(dim, 4 * dim)
        self.out = _linear(4 * dim, dim, out_std)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(F.gelu(self.up(self.norm(x))))


class Residual(nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


def make_branches(shape: Mapping[str, int]) -> list[nn.Module]:
    """Each block's attention, then its MLP."""
    dim, out_std = shape["dim"], 0.02 / math.sqrt(2 * shape["layers"])
    blocks = ((Attention(dim, shape["heads"], out_std), MLP(dim, out_std)) for _ in range(shape["layers"]))
    return [branch for block in blocks for branch in block]


class GPT(nn.Module):
    """`connections[2 * i]` wraps block i's attention, and `connections[2 * i + 1]` its MLP."""

    def __init__(self, shape: Mapping[str, int], vocab: int, seed: int, connect: Connect, streams: int) -> None:
        super().__init__()
        dim, self.length, self.streams = shape["dim"], shape["length"], streams
        # The whole backbone is drawn before any connection, so it depends on the seed alone.
        seed_everything(seed)
        self.embedding = nn.Parameter(0.02 * torch.randn(vocab, dim))
        self.positions = nn.Parameter(0.02 * torch.randn(self.length, dim))
        self.norm = nn.LayerNorm(dim, bias=False)
        self.branches = make_branches(shape)  # a plain list: each is registered by its connection
        self.connections = nn.ModuleList(connect(branch, index) for index, branch in enumerate(self.branches))

    def forward(self, tokens: Tensor, start: int = 0) -> Tensor:  # (b, t) -> (b, t, vocab)
        x = F.embedding(tokens, self.embedding) + self.positions[start : start + tokens.shape[1]]
        return F.linear(self.blocks(x), self.embedding)

    def blocks(self, x: Tensor) -> Tensor:  # (b, t, d) -> (b, t, d)
        x = repeat(x, "b t d -> (b s) t d", s=self.streams).contiguous()
        for connection in self.connections:
            x = connection(x)
        return reduce(self.norm(x), "(b s) t d -> b t d", "sum", s=self.streams)

    def step(self, tokens: Tensor, position: int) -> Tensor:  # (b,) -> (b, vocab)
        """Logits after one more token a row. Position 0 starts new rows; `forward` is not for use afterwards."""
        if position == 0:
            for branch in self.branches:
                if isinstance(branch, Attention):
                    branch.cache = Cache(self.length)
        return self(tokens[:, None], position)[:, 0]


def build(shape: Mapping[str, int], vocab: int, seed: int, device: str) -> GPT:
    """The plain residual network: one stream, and no candidate."""
    return GPT(shape, vocab, seed, lambda branch, _: Residual(branch), streams=1).to(device)
