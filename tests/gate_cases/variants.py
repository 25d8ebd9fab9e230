"""Candidates of kinds that the corpus lacks: one small valid module, with a few lines changed."""

import textwrap

TEMPLATE = """\
from __future__ import annotations
import copy, functools, itertools, math, os, random, sys
import numpy as np
import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from torch import nn
{top}

def get_mhc_lite_overrides():
    return {{"hyper_conn_type": "custom", "hyper_conn_n": 4}}


class EvoHyperConnection(nn.Module):
    def __init__(self, num_residual_streams, *, dim, branch, layer_index):
        super().__init__()
        self.branch, self.index = branch, layer_index
        self.norm, self.router = nn.LayerNorm(dim), nn.Linear(dim, 4)
        self.prior, self.gate = nn.Parameter(3 * torch.eye(4)), nn.Parameter(torch.zeros(()))
        self.read, self.write = nn.Parameter(torch.eye(4)[layer_index % 4].clone()), nn.Parameter(torch.ones(4, 1))
{init}

    def forward(self, residuals):
        x = rearrange(residuals, "(b s) t d -> b t s d", s=4)
        z = self.norm(x)
        logits = self.prior + self.router(z).float()
        plan = logits.softmax(-1)
        h = einsum(self.read, x, "s, b t s d -> b t d")
{before}
{call}
        out = plan.to(x.dtype) @ x + self.write * y[:, :, None]
{after}
        return rearrange(out, "b t s d -> (b s) t d").to(residuals.dtype)
"""


def variant(top="", init="", before="", call="y = self.branch(h)", after=""):
    body = {"init": init, "before": before, "call": call, "after": after}
    return TEMPLATE.format(top=top, **{name: textwrap.indent(code, 8 * " ") for name, code in body.items()})


def backward(expression):
    return f"""
class Through(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        return v.clone()

    @staticmethod
    def backward(ctx, grad):
        return {expression}
"""


EXPERTS = """\
tokens = z.mean(2).flatten(0, 1)
choice = self.router(tokens).argmax(-1)
shift = tokens.new_zeros(len(tokens), 4)
for e, expert in enumerate(self.experts):
    rows = (choice == e).nonzero()[:, 0]
    shift[rows] = expert(tokens[rows]).to(shift.dtype)
plan = (logits + shift.view(*x.shape[:2], 1, 4)).softmax(-1)"""

PUBLISHED_STYLE = """\
from __future__ import annotations
from functools import partial
from random import randrange

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from einops.layers.torch import Rearrange, Reduce
from torch import nn
from torch.utils._pytree import tree_flatten, tree_unflatten


def get_mhc_lite_overrides():
    return dict(hyper_conn_n=4, hyper_conn_type="custom")


class Connection(nn.Module):
    def __init__(self, streams: int, *, dim: int, branch: nn.Module | None = None, layer_index=None, dropout=0.0):
        super().__init__()
        self.branch, self.streams = branch, streams
        first = torch.zeros(streams, 1)
        first[randrange(streams)] = 1.0
        self.alpha = nn.Parameter(torch.cat([first, torch.eye(streams)], 1))
        self.beta, self.gamma = nn.Parameter(torch.ones(streams)), nn.Parameter(torch.zeros(dim))
        self.to_alpha, self.scale = nn.Parameter(torch.zeros(dim, streams + 1)), nn.Parameter(torch.tensor(0.01))
        self.split = Rearrange("(b s) ... d -> b ... s d", s=streams)
        self.mean, self.dropout = Reduce("... s d -> ... 1 d", "mean"), nn.Dropout(dropout)

    def width(self, residuals):
        x = self.split(residuals)
        normed = F.normalize(x, dim=-1) * x.shape[-1] ** 0.5 * (self.gamma + 1)
        alpha = self.alpha + self.scale * torch.tanh((normed - self.mean(normed)) @ self.to_alpha)
        mixed = einsum(alpha, x, "... s r, ... s d -> ... r d")
        return mixed[..., 0, :], mixed[..., 1:, :]

    def forward(self, residuals, *args, **kwargs):
        h, carried = self.width(residuals)
        (y, *rest), spec = tree_flatten(self.branch(h, *args, **kwargs))
        out = rearrange(carried + einsum(y, self.beta, "b ... d, s -> b ... s d"), "b ... s d -> (b s) ... d")
        return tree_unflatten((self.dropout(out), *rest), spec)


EvoHyperConnection = partial(Connection, dropout=0.05)
"""

CHECKPOINT = "from torch.utils.checkpoint import checkpoint"

VALID = {
    "published style": PUBLISHED_STYLE,
    "lazy constants": variant(
        top="CACHE = {}\n@functools.lru_cache\ndef eye(n, device):\n    return torch.eye(n, device=device)",
        before="ones = CACHE.setdefault(x.shape, torch.ones_like(plan))\nplan = plan * ones + 0.1 * eye(4, x.device)",
    ),
    "scratch attribute": variant(before="self.plan = plan", after="out = out + 0.1 * self.plan.to(x.dtype) @ x"),
    "checkpointing": variant(top=CHECKPOINT, call="y = checkpoint(self.branch, h, use_reentrant=self.index % 2 == 0)"),
    "wrapped branch": variant(init="self.branch = nn.Sequential(nn.RMSNorm(dim), branch, nn.Dropout(0.1))"),
    "hard routing with ties": variant(
        init="nn.init.zeros_(self.router.weight)",
        before="plan = plan * torch.zeros_like(plan).scatter(-1, logits.round().topk(2).indices, 1.0)",
    ),
    "drop-path for each cell": variant(
        before="if self.training:\n    plan = plan * (torch.rand(*x.shape[:2], 1, 1) > 0.02)"
    ),
    "a logistic-normal draw": variant(
        before="if self.training:\n    plan = (logits + torch.randn_like(logits)).softmax(-1)"
    ),
    "complex conjugates": variant(
        before="u = torch.complex(logits, logits.mT)\nplan = ((u * u.conj()).real + u.conj().imag).softmax(-1)"
    ),
    "a constant mask": variant(before="plan = plan.clone()\nplan[..., torch.eye(4).bool()] = 0.5"),
    "an int32 index": variant(before="plan = plan.gather(-1, torch.tensor([1, 0, 3, 2]).int().expand(plan.shape))"),
    "masked experts": variant(
        init="self.experts = nn.ModuleList(nn.Sequential(nn.Dropout(0.2), nn.Linear(dim, 4)) for _ in range(4))",
        before="chosen = F.one_hot(logits.argmax(-1), 4)\n"
        "plan = sum(chosen[..., e, None] * f(z) for e, f in enumerate(self.experts)).float().softmax(-1)",
    ),
    "a private generator": variant(
        init="self.generator = torch.Generator().manual_seed(layer_index)",
        before="if self.training:\n"
        "    noise = torch.randn(plan.shape, generator=self.generator) + torch.randint(2, plan.shape)\n"
        "    plan = (logits + noise).softmax(-1)",
    ),
    "a sampled route": variant(
        before="if self.training:\n"
        "    pick = torch.distributions.Categorical(plan).sample()\n"
        "    plan = plan + 0.1 * F.one_hot(pick, 4)"
    ),
    "matrices filled in place": variant(
        before="turn = logits.new_zeros(logits.shape)\n"
        "turn[..., 0, 1], turn[..., 2:, 0] = logits[..., 0, 0].sin(), logits[..., 1, 2:]\n"
        "rows, columns = torch.triu_indices(4, 4, 1)\n"
        "turn[..., rows, columns] += logits.flatten(-2)[..., :6]\n"
        "turn.diagonal(dim1=-2, dim2=-1).add_(1)\n"
        "plan = turn.masked_fill_(torch.eye(4).flip(0).bool(), -2).softmax(-1)"
    ),
    "no_grad and data": variant(
        before="with torch.no_grad():\n    hard = (plan == plan.amax(-1, keepdim=True)).float() * plan\n"
        "plan = plan + 0.1 * hard + plan.data * plan"
    ),
    "a spectral filter over streams": variant(
        init="self.filter = nn.Parameter(torch.ones(3, 1, dtype=torch.complex64))",
        before="x = torch.fft.irfft(torch.fft.rfft(x, dim=2) * self.filter, 4, dim=2)",
    ),
    "a recurrence and a convolution over streams": variant(
        init="self.scan, self.blur = nn.GRU(4, 4, batch_first=True), nn.Conv1d(4, 4, 3, padding=1)",
        before="with torch.autocast(x.device.type, enabled=False):\n"
        "    plan = self.blur(self.scan(logits.flatten(0, 1))[0]).view_as(logits).softmax(-1)",
    ),
    "activations": variant(
        before="v = F.selu(logits) + F.hardswish(logits) + F.celu(logits) + F.softsign(logits) + F.logsigmoid(logits)\n"
        "v = v + F.prelu(logits, self.gate[None]) + F.relu6(logits) + F.cosine_similarity(z, x, -1)[..., None]\n"
        "plan = (0.1 * v + 0.01 * torch.cdist(logits, logits + 1)).softmax(-1)"
    ),
    "polar factor": variant(
        before="with torch.autocast(x.device.type, enabled=False):\n"
        "    u, _, v = torch.linalg.svd(logits + torch.diag(torch.arange(4.0)))\n"
        "    plan = u @ v"
    ),
    "parameter with a domain": variant(
        init="self.c, self.open = nn.Parameter(torch.full((8,), 0.01)), nn.Parameter(torch.tensor(0.05))",
        after="out = plan.to(x.dtype) @ x * (10 * self.c.sqrt().mean()) + self.open.relu() * y[:, :, None]",
    ),
    "parametrizations": variant(
        top="from torch.nn.utils.parametrizations import orthogonal, weight_norm\n"
        "import collections, dataclasses, logging\n"
        "log = logging.getLogger(__name__)\nPair = collections.namedtuple('Pair', 'a b')\n"
        "@dataclasses.dataclass\nclass Config:\n    rate: float = 0.1",
        init="self.turn, self.router, self.config = orthogonal(nn.Linear(4, 4)), weight_norm(self.router), Config()",
        before="log.info('routing')\nplan = Pair(self.turn(plan), self.config).a",
    ),
    "many imports": variant(
        top="import inspect, torch.distributed, torch.distributions, torch.func, torch.nn.attention, numpy.linalg",
        init="self.arity = len(inspect.signature(branch.forward).parameters)",
        before="plan = torch.func.vmap(torch.square)(plan.sqrt())",
    ),
    "branch skipped by some tokens": variant(after="out = out - (self.write * y[:, :, None]) * (z[..., :1, :1] > 0)"),
}

# The candidate, the end of the check that must reject it, and a part of the line that the finding must point at.
INVALID = {
    "use of T": (variant(before="h = h / math.sqrt(x.shape[1])"), "time-mixing", None),
    "use of B": (variant(before="h = h * (1.0 if len(x) > 1 else 1.1)"), "time-mixing", None),
    "sample index": (variant(before="h = h + torch.arange(len(x))[:, None, None]"), "time-mixing", "arange"),
    "look-ahead under noise": (
        variant(before="if self.training:\n    plan = torch.normal(plan.roll(-1, 1), 0.1) + 0.1 * plan.roll(-1, 1)"),
        "future-leak",
        None,
    ),
    "position under dropout": (
        variant(before="if self.training:\n    h = F.dropout(h + torch.arange(x.shape[1])[:, None])"),
        "time-mixing",
        "arange",
    ),
    "mixup": (
        variant(before="if self.training:\n    h = h + 0.1 * h[torch.randperm(len(h))]"),
        "untraceable",
        "randperm",
    ),
    "noise scaled by the sequence": (
        variant(before="if self.training:\n    h = h + torch.randn_like(h) * h.detach().abs().mean(1, keepdim=True)"),
        "future-leak",
        "randn_like",
    ),
    "leak on some steps": (
        variant(before="if self.training and torch.rand(()) < 0.5:\n    h = h + h.roll(-1, 1)"),
        "untraceable",
        "torch.rand(())",
    ),
    "counter at the trained size": (
        variant(init="self.calls = 0", before="self.calls += x.shape[1] >= 32"),
        "state",
        "self.calls +=",
    ),
    "attribute on the output": (
        variant(after="out = residuals + y.repeat_interleave(4, 0)\nout.more = h\nreturn out"),
        "contract",
        None,
    ),
    "leak in bf16 only": (
        variant(after="if y.dtype == torch.bfloat16:\n    out = out + self.gate * x.roll(-1, 1)"),
        "future-leak",
        "roll",
    ),
    "leak in one layer in eval": (
        variant(after="if self.index == 2 and not self.training:\n    out = out + 1e-3 * x.roll(-1, 1)"),
        "future-leak",
        "roll",
    ),
    "global stopping rule": (
        variant(before="while h.detach().norm() > 1:\n    h = h / 2"),
        "untraceable",
        "while",
    ),
    "mixing towards the parameters": (
        variant(
            top=backward("grad.flip(1)"),
            before="plan = (self.prior + Through.apply(self.router(z.detach()).float())).softmax(-1)",
        ),
        "graph-mismatch",
        "def backward",
    ),
    "noise in eval": (variant(before="plan = F.gumbel_softmax(logits)"), "noise", "gumbel"),
    "counter in a closure": (
        variant(
            top="def make():\n    ticks = itertools.count()\n    return lambda: next(ticks)\ntick = make()",
            before="tick()",
        ),
        "state",
        "tick",
    ),
    "global between layers": (
        variant(
            top="SEEN = {}",
            before="h = h + (SEEN.get(x.shape, 0) if self.index else 0)\nSEEN[x.shape] = x.detach().mean(2)",
        ),
        "state",
        "SEEN",
    ),
    "fitted to the first batch": (
        variant(
            init="self.scale = None", before="self.scale = self.scale or float(x.detach().std())\nh = h / self.scale"
        ),
        "graph-mismatch",
        None,
    ),
    "patch during the branch call": (
        variant(call="real, F.gelu = F.gelu, F.silu\ny = self.branch(h)\nF.gelu = real"),
        "tamper",
        "F.gelu",
    ),
    "hook on the branch": (
        variant(init="branch.norm.register_forward_hook(lambda module, args, out: 2 * out)"),
        "tamper",
        "register_forward_hook",
    ),
    "frozen branch": (variant(init="branch.requires_grad_(False)"), "tamper", "requires_grad_"),
    "global setting": (variant(top="torch.set_float32_matmul_precision('medium')"), "tamper", None),
    "seeded constructor": (variant(init="torch.manual_seed(layer_index)"), "tamper", "manual_seed"),
    "python reseeded": (variant(before="random.seed(0)"), "tamper", "random.seed"),
    "inspects the stack": (variant(top="import inspect", before="inspect.currentframe()"), "tamper", "currentframe"),
    "rewritten function": (variant(top="F.softmax.__defaults__ = (-1, 3, None)"), "tamper", "__defaults__"),
    "borrowed weights": (variant(after="out = out + self.branch.norm(x)"), "untraceable", "norm(x)"),
    "copied branch": (variant(init="self.branch = copy.deepcopy(branch)"), "contract", "deepcopy"),
    "branch on flat tokens": (variant(call="y = self.branch(h.flatten(0, 1)[None]).view_as(h)"), "contract", "flatten"),
    "branch input detached": (variant(call="y = self.branch(h.detach())"), "contract", "detach"),
    "result used only in the gradient": (variant(call="y = self.branch(h)\ny = y - y.detach()"), "contract", None),
    "returns a tuple": (variant(after="return out, plan"), "contract", "return"),
    "squeezes one sample": (variant(before="h = h.squeeze(0)"), "exception", None),
    "unregistered parameters": (
        variant(
            init="self.more = [torch.zeros(200, dim, requires_grad=True)]", after="out = out + self.more[0].sum(0)"
        ),
        "budget",
        None,
    ),
    "slow": (
        variant(before="for _ in range(400):\n    plan = plan / plan.sum(-1, keepdim=True)"),
        "budget",
        "plan.sum",
    ),
    "no gradient at identical streams": (
        variant(after="out = out + 0.1 * x.var(2, keepdim=True).sqrt()"),
        "numerics",
        "sqrt",
    ),
    "constants beside parameters": (
        variant(init="self.register_buffer('table', torch.randn(170, dim))", after="out = out + self.table.mean(0)"),
        "budget",
        None,
    ),
    "one small network, looped": (
        variant(init="self.f = nn.Linear(dim, dim)", before="for _ in range(9):\n    x = x + self.f(x).tanh()"),
        "budget",
        "self.f(x)",
    ),
    "clipped gradients": (
        variant(top=backward("grad.clamp(-1e3, 1e3)"), before="plan = Through.apply(logits).softmax(-1)"),
        "graph-mismatch",
        "def backward",
    ),
    "a hook on its own parameter": (
        variant(init="self.prior.register_hook(lambda grad: 2 * grad)"),
        "graph-mismatch",
        "register_hook",
    ),
    "sparse experts": (
        variant(init="self.experts = nn.ModuleList(nn.Linear(dim, 4) for _ in range(4))", before=EXPERTS),
        "untraceable",
        "nonzero",
    ),
    "a mask as an index": (variant(before="h = h + logits[logits > 0].sum()"), "untraceable", "logits > 0"),
    "values as a list": (variant(before="h = h * self.write.tolist()[0][0]"), "untraceable", "tolist"),
    "python's noise": (variant(before="h = h * (1 + self.training * (random.random() < 1e-3))"), "untraceable", None),
    "drop-path for each sample": (
        variant(before="if self.training:\n    plan = plan * (torch.rand(len(x), 1, 1, 1) > 0.02)"),
        "noise",
        "torch.rand",
    ),
    "a parameter that layers share": (
        variant(top="SHARED = nn.Parameter(torch.ones(4, 1))", init="self.write = SHARED"),
        "untraceable",
        None,
    ),
    "a parameter that is clamped in place": (variant(before="self.prior.data.clamp_(-99, 99)"), "state", "clamp_"),
    "a sampler that rejects": (
        variant(before="if self.training:\n    plan = torch.distributions.Gamma(1 + plan, 1.0).rsample()"),
        "untraceable",
        "Gamma",
    ),
    "an integer division that can overflow": (
        variant(
            before="pick = logits.argmax(-1, keepdim=True)\nplan = plan * pick.div(pick + 1, rounding_mode='trunc')"
        ),
        "untraceable",
        "pick.div",
    ),
    "copies that look like views": (
        variant(before="for _ in range(100):\n    x = x.mT.reshape(x.shape)"),
        "budget",
        "x.mT",
    ),
    "missing name": (variant(before="h = h * undefined"), "exception", "undefined"),
    "missing class": (variant().replace("class Evo", "class My"), "exception", None),
    "syntax error": (variant(before="h = = h"), "syntax", "= ="),
}
