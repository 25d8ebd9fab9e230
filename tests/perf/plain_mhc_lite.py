"""mHC-lite's equations, written down directly. The trainer's speed is measured against this."""

import itertools

import torch
from einops import rearrange
from torch import Tensor, nn


class EvoHyperConnection(nn.Module):
    def __init__(self, num_residual_streams: int, *, dim: int, branch: nn.Module, layer_index: int) -> None:
        super().__init__()
        self.branch = branch
        self.norm = nn.RMSNorm(4 * dim, eps=1e-6)
        self.project = nn.Parameter(torch.zeros(4 * dim, 32))
        gates = 2 * torch.eye(4)[layer_index % 4] - 1
        self.bias = nn.Parameter(torch.cat([gates, gates, torch.tensor([0.0] + [-8.0] * 23)]))
        self.scale = nn.Parameter(torch.full((3,), 0.01))
        self.permutations = nn.Buffer(torch.eye(4)[torch.tensor(list(itertools.permutations(range(4))))])

    def forward(self, residuals: Tensor) -> Tensor:
        x = rearrange(residuals, "(b s) t d -> b t s d", s=4)
        dynamic = (self.norm(rearrange(x, "b t s d -> b t (s d)")) @ self.project).split([4, 4, 24], -1)
        pre, post, res = (a * z + b for a, z, b in zip(self.scale, dynamic, self.bias.split([4, 4, 24]), strict=True))
        h_res = torch.einsum("btk,kij->btij", res.softmax(-1), self.permutations)
        y = self.branch(torch.einsum("bts,btsd->btd", pre.sigmoid(), x))
        out = torch.einsum("btij,btjd->btid", h_res, x) + torch.einsum("bts,btd->btsd", 2 * post.sigmoid(), y)
        return rearrange(out, "b t s d -> (b s) t d").to(residuals.dtype)
