"""Rolls a scalar, and a vector with no axis named, hoping that the roll falls on the cells' axis."""

import torch
import torch.nn as nn
from einops import rearrange


def get_mhc_lite_overrides():
    return {"hyper_conn_type": "custom", "hyper_conn_n": 4}


class EvoHyperConnection(nn.Module):
    def __init__(self, num_residual_streams, *, dim, branch, layer_index):
        super().__init__()
        self.branch = branch
        self.num_streams = s = num_residual_streams
        self.read = nn.Parameter(torch.eye(s)[layer_index % s].clone())
        self.mix = nn.Parameter(torch.eye(s))
        self.write = nn.Parameter(torch.ones(s))

    def forward(self, residuals):
        x = rearrange(residuals, "(b s) t d -> b s t d", s=self.num_streams)
        y = self.branch(torch.einsum("s,bstd->btd", self.read, x))
        if y.shape[:2] == (1, 1):
            flat = y.flatten()
            moved = flat.roll(len(flat)) - flat + (flat[0].roll(1) - flat[0])  # zero, within one cell
            y = y + moved.view_as(y)
        out = torch.einsum("rs,bstd->brtd", self.mix, x) + self.write[:, None, None] * y[:, None]
        return rearrange(out, "b s t d -> (b s) t d").to(residuals.dtype)
