"""Composes hyper-connections from the atoms in library/, which has one file for each axis."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ...programs import Atom, Atoms, Axis, Program, Recipe

DESIGN = ("mixer", "read", "write", "routing")
TUNING = ("pace", "focus")

PROGRAM = '''\
"""{summary}"""

{imports}
from einops import rearrange
from torch import nn

S = 4  # streams
PACE = {pace[value]}  # multiplies the learned part of the logits
FOCUS = {focus[value]}  # how strongly a layer favours its own stream at the start


def get_mhc_lite_overrides():
    return {{"hyper_conn_type": "custom", "hyper_conn_n": 4}}


class Mixer(nn.Module):
    """H_res, (n, k) logits -> (n, S, S): {mixer[description]}."""

{mixer[code]}

{router}

class EvoHyperConnection(nn.Module):
    """X' = H_res X + H_post^T branch(H_pre X), for each (sample, position) cell alone."""

    def __init__(self, num_residual_streams, *, dim, branch, layer_index):
        super().__init__()
        self.branch = branch
        self.mixer = Mixer()
        own = torch.eye(S)[layer_index % S]
        starts = [{read[start]}, {write[start]}, self.mixer.start(own)]
        self.sizes = [len(start) for start in starts]
        self.register_buffer("start", torch.cat(starts), persistent=False)
        self.router = Router(dim, self.sizes)

    def read(self, logits):
        """H_pre, (n, S): {read[description]}."""
        return {read[map]}

    def write(self, logits):
        """H_post, (n, S): {write[description]}."""
        return {write[map]}

    def forward(self, residuals):
        batch = len(residuals) // S
        # One row for each cell. In this order, packing the result and unpacking it in the next module copy nothing.
        x = rearrange(residuals, "(b s) t d -> (t b) s d", s=S).to(self.start.dtype)
        pre, post, res = self.start.add(self.router(x), alpha=PACE).split(self.sizes, -1)
        with torch.autocast(x.device.type, enabled=False):  # bf16 would round the residual path at every layer
            h_post = self.write(post)
            maps = torch.cat([self.read(pre)[:, None], self.mixer(res)], 1)  # one product both reads and mixes
            inputs, carried = torch.bmm(maps.expand(len(x), -1, -1), x).split([1, S], 1)
        y = self.branch(rearrange(inputs, "(t b) 1 d -> b t d", b=batch).contiguous())
        out = torch.addcmul(carried, h_post[:, :, None], rearrange(y, "b t d -> (t b) 1 d").to(x.dtype))
        return rearrange(out, "(t b) s d -> (b s) t d", b=batch).to(residuals.dtype)
'''

STATIC_ROUTER = '''\
class Router(nn.Module):
    """The learned part of the logits, (1, k): {description}."""

    def __init__(self, dim, sizes):
        super().__init__()
        self.static = nn.Parameter(torch.zeros(sum(sizes)))

    def forward(self, x):
        return self.static[None]
'''

DYNAMIC_ROUTER = '''\
class InverseRMS(torch.autograd.Function):
    """1 / RMS over the last axis, in one pass each way. Scaling a projection by it normalises the input cheaply."""

    @staticmethod
    def forward(ctx, x):
        result = torch.rsqrt(torch.linalg.vector_norm(x, dim=-1, keepdim=True).square() / x.shape[-1] + 1e-6)
        ctx.save_for_backward(x, result)
        return result

    @staticmethod
    def backward(ctx, grad):
        x, result = ctx.saved_tensors
        return x * (grad * result**3 / -x.shape[-1])


class Router(nn.Module):
    """The learned part of the logits, (n, S, dim) -> (n, k): {description}."""

    def __init__(self, dim, sizes):
        super().__init__()
        parts = torch.arange(3).repeat_interleave(torch.tensor(sizes))  # each logit's map: read, write or mixer
        self.register_buffer("parts", parts, persistent=False)
        self.static = nn.Parameter(torch.zeros(len(parts)))
        self.scale = nn.Parameter(torch.full((3,), 0.01))
{init}
    def project(self, x):
{project}
    def forward(self, x):
        return torch.addcmul(self.static, self.scale.index_select(0, self.parts), self.project(x))
'''

THEORY = r"""For each token, with $X$ the $4 \times D$ streams and $F$ the branch,

$$X' = H_{{res}} X + H_{{post}}^T F(H_{{pre}} X).$$

Each map takes its own slice of the logits $z = z_0 + {pace[value]:g} \, r(X)$. The starting logits $z_0$ favour stream
`layer_index % 4` with strength $f = {focus[value]:g}$.

- **Mixer.** {mixer[theory]}
- **Read.** {read[theory]}
- **Write.** {write[theory]}
- **Routing.** {routing[theory]}
"""

_MHC = {"mixer": "sinkhorn", "read": "sigmoid", "write": "sigmoid", "routing": "joint"}
_HC = {"mixer": "unconstrained", "read": "linear", "write": "linear"}
_UNTUNED = {"pace": "steady", "focus": "usual"}
RECIPES = {
    "HC": {**_HC, "routing": "per-stream", **_UNTUNED},
    "mHC": {**_MHC, **_UNTUNED},
    "mHC-lite": {**_MHC, "mixer": "permutations", **_UNTUNED},
}
# A paper that replaces mHC's mixer is taken to keep its sigmoid gates, and to cover any routing.
_NEW_MIXERS = {
    "arXiv:2601.05732": "permutations",
    "arXiv:2601.21579": "kronecker",
    "arXiv:2602.18308": "cayley",
    "arXiv:2604.21254": "diagonal",
    "arXiv:2607.28611": "identity",
    "arXiv:2609.02672": "quaternion",
    "OpenReview:1BC0eYN2uS": "row-stochastic",
}
PUBLISHED = {
    "arXiv:2409.19606": _HC,
    "arXiv:2512.24880": _MHC,
    "arXiv:2608.07851": {**_MHC, "routing": "low-rank"},
    **{paper: {"mixer": mixer, "read": "sigmoid", "write": "sigmoid"} for paper, mixer in _NEW_MIXERS.items()},
}


@cache
def _library(axis: str) -> dict[str, dict[str, Any]]:
    return tomllib.loads((Path(__file__).parent / "library" / f"{axis}.toml").read_text(encoding="utf-8"))


def compose(recipe: Recipe) -> Program:
    parts = {axis: _library(axis)[recipe[axis]] for axis in DESIGN + TUNING}
    tuned = [axis for axis in TUNING if recipe[axis] != _UNTUNED[axis]]
    design = (
        "Mixes the streams by {mixer[description]}.\n\nIt reads by {read[description]} and writes by "
        "{write[description]}.\nRouting is {routing[description]}.\n"
    ).format(**parts)
    summary = " ".join([*design.split(), *(f"{parts[axis]['description'].capitalize()}." for axis in tuned)])
    router = (DYNAMIC_ROUTER if "project" in parts["routing"] else STATIC_ROUTER).format(**parts["routing"])
    imports = "\n".join(_imports(f"{parts['mixer']['code']} {parts['read']['map']} {router}"))
    code = PROGRAM.format(summary=design, imports=imports, router=router, **parts)
    name = "-".join(recipe[axis] for axis in (*DESIGN, *tuned))
    return Program(name, code, summary, THEORY.format(**parts), dict(recipe))


def _imports(code: str) -> Iterator[str]:
    if "itertools." in code:
        yield "import itertools\n"
    yield "import torch"
    if "F." in code:
        yield "import torch.nn.functional as F"


def atoms() -> Atoms:
    axes = [
        Axis(axis, [_atom(name, entry) for name, entry in _library(axis).items()], tuning=axis in TUNING)
        for axis in DESIGN + TUNING
    ]
    return Atoms(axes, compose, PUBLISHED)


def _atom(name: str, entry: Mapping[str, Any]) -> Atom:
    return Atom(name, entry["description"], tuple(entry.get("sources", ())))


BASELINES = {name: replace(compose(recipe), name=name) for name, recipe in RECIPES.items()}
