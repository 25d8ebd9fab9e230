"""Turns a traced candidate into the source of a plain PyTorch module, which is all that is trained and scored."""

import base64
import zlib
from typing import Any

import numpy as np
import safetensors.torch
import torch

from .budget import Refusal
from .mapping import write_function
from .reader import Layer, read_layer

TEMPLATE = '''\
"""A hyper-connection, generated from its traced graph, for {count} modules of dim {dim}.

Each function maps x, the streams of n (sample, position) cells, through one module. p holds that module's parameters,
and c its constants. The first values of both are in WEIGHTS, as safetensors.
"""

import base64
import zlib

import safetensors.torch
import torch
from einops import rearrange
from torch import nn

aten = torch.ops.aten
TRAINS_IN_BF16 = {bf16}


def get_mhc_lite_overrides():
    return {{"hyper_conn_type": "custom", "hyper_conn_n": 4}}


class EvoHyperConnection(nn.Module):
    def __init__(self, num_residual_streams, *, dim, branch, layer_index):
        super().__init__()
        if (num_residual_streams, dim) != (4, {dim}) or layer_index not in range({count}):
            raise ValueError("This module was traced for 4 streams, dim {dim} and a layer_index below {count}.")
        self.branch = branch
        self.in_training, self.in_scoring, parameters, self.constants = LAYERS[layer_index]
        for i in range(parameters):
            self.register_parameter(f"p{{i}}", nn.Parameter(WEIGHTS[f"{{layer_index}}.p{{i}}"].clone()))
        for i in range(self.constants):
            self.register_buffer(f"c{{i}}", WEIGHTS[f"{{layer_index}}.c{{i}}"].clone())

    def forward(self, residuals):
        x = rearrange(residuals, "(b s) t d -> b t s d", s=4)
        return rearrange(self.route(x), "b t s d -> (b s) t d")

    def route(self, x):  # (b, t, s, d) -> (b, t, s, d)
        def branch(h):
            with torch.autocast(x.device.type, torch.bfloat16, TRAINS_IN_BF16 and self.training, cache_enabled=False):
                return self.branch(h.unflatten(0, x.shape[:2])).flatten(0, 1)

        function = self.in_training if self.training else self.in_scoring
        p, c = list(self._parameters.values()), list(self._buffers.values())
        with torch.autocast(x.device.type, enabled=False):  # each conversion is written out
            return function(x.flatten(0, 1), branch, p, c).unflatten(0, x.shape[:2])


class Norm(torch.autograd.Function):
    """The Euclidean norm, whose gradient takes one pass over x."""

    @staticmethod
    def forward(ctx, x, axes):
        norm = torch.linalg.vector_norm(x, dim=axes, keepdim=True)
        ctx.save_for_backward(x, norm)
        return norm

    @staticmethod
    def backward(ctx, gradient):
        x, norm = ctx.saved_tensors
        return x * (gradient / norm).masked_fill_(norm == 0, 0), None


class Divide(torch.autograd.Function):
    """A large tensor over a small one, whose gradient is summed before it is divided."""

    @staticmethod
    def forward(ctx, top, bottom):
        quotient = top / bottom
        ctx.save_for_backward(quotient, bottom)
        return quotient

    @staticmethod
    def backward(ctx, gradient):
        quotient, bottom = ctx.saved_tensors
        return gradient / bottom, -(gradient * quotient).sum_to_size(bottom.shape) / bottom


{functions}

# For each layer_index: its function in training and in scoring, and how many parameters and constants it has.
LAYERS = [
{layers}
]
WEIGHTS = safetensors.torch.load(zlib.decompress(base64.b64decode("""
{weights}
""")))
'''


def translate(traced: Any, count: int, dim: int, bf16: bool) -> dict[str, Any]:
    """{"source": its bytes}, or why the graph is refused. Equal graphs with equal weights give equal source."""
    layers = []
    try:
        if not isinstance(traced, list) or len(traced) != count:
            raise Refusal("untraceable", f"The trace does not hold {count} modules.")
        for layer in traced:
            with torch.no_grad():
                layers.append(read_layer(layer, dim, bf16))
    except Refusal as refusal:
        return {
            "check": refusal.check,
            "message": f"{refusal} Seen at layer_index {len(layers)}.",
            "line": refusal.line,
        }
    return {"source": np.frombuffer(_source(layers, dim, bf16).encode(), np.uint8)}


def _source(layers: list[Layer], dim: int, bf16: bool) -> str:
    names: dict[str, str] = {}  # by body, so that layers that compute alike share a function
    rows, tensors = [], {}
    for index, layer in enumerate(layers):
        training = names.setdefault(write_function(layer, layer.training), f"training_{index}")
        scoring = names.setdefault(write_function(layer, layer.scoring), f"scoring_{index}")
        rows.append(f"    ({training}, {scoring}, {len(layer.parameters)}, {len(layer.constants)}),")
        for letter, values in (("p", layer.parameters), ("c", layer.constants)):
            tensors |= {f"{index}.{letter}{i}": value.example.clone() for i, value in enumerate(values)}
    weights = base64.encodebytes(zlib.compress(safetensors.torch.save(tensors))).decode().strip()
    functions = "\n\n".join(f"def {name}(x, branch, p, c):\n{body}" for body, name in names.items())
    return TEMPLATE.format(
        count=len(layers), dim=dim, bf16=bf16, functions=functions, layers="\n".join(rows), weights=weights
    )
