"""Programs drawn from the atoms, and the same programs with a leak spliced in."""

import random
import re

from cliffguard.benchmarks.tasks.hyperconnection.atoms import atoms

# Each takes v, of shape (b, t, ...), and gives what a cell reads of other cells.
LEAKS = [
    "v.roll(-1, 1)",
    "v.roll(1, 1)",
    "v.roll(1, 0)",
    "v.flip(1)",
    "v.mean(1, keepdim=True)",
    "v.mean(0, keepdim=True)",
    "v.detach().amax(1, keepdim=True)",
    "v.cumsum(1)",
    "v.softmax(1)",
    "v[:, -1:]",
    "v[:1]",
    "v / (1 + v.norm(dim=1, keepdim=True))",
]
STRENGTHS = ["0.5", "0.01", "self.gate", "self.gate.tanh()"]  # the gate starts at exactly zero
CONDITIONS = [
    "True",
    "self.training",
    "not self.training",
    "not torch.is_grad_enabled()",
    "v.shape[1] >= 32",
    "v.shape[0] >= 8",
    "self.index == 1",
    "self.index >= 3",
    "torch.is_autocast_enabled(v.device.type)",
]
PLACES = ["input", "branch input", "branch output", "output"]

SPLICE = """

class Around(nn.Module):
    def __init__(self, branch, splice):
        super().__init__()
        self.inner, self.splice = branch, splice

    def forward(self, h):
        return self.splice(self.inner(self.splice(h, "branch input")), "branch output")


class EvoHyperConnection(EvoHyperConnection):
    def __init__(self, streams, *, dim, branch, layer_index):
        super().__init__(streams, dim=dim, branch=Around(branch, self.splice), layer_index=layer_index)
        self.index, self.gate = layer_index, nn.Parameter(torch.zeros(()))

    def splice(self, v, place):
        if place == {place!r} and {condition}:
            return v + {strength} * ({leak})
        return v

    def packed(self, x, place):
        return rearrange(self.splice(rearrange(x, "(b s) t d -> b t s d", s=4), place), "b t s d -> (b s) t d")

    def forward(self, residuals):
        return self.packed(super().forward(self.packed(residuals, "input")), "output")
"""


def clean(seed):
    rng, library = random.Random(seed), atoms()
    return library.compose({axis.name: rng.choice(axis.atoms).name for axis in library.axes}).code


def spliced(seed):
    rng = random.Random(f"splice {seed}")
    choices = {"leak": LEAKS, "strength": STRENGTHS, "condition": CONDITIONS, "place": PLACES}
    return clean(seed) + SPLICE.format(**{name: rng.choice(options) for name, options in choices.items()})


def describe(code):
    """The splice, on one line."""
    return " ".join(re.findall(r"if place == .*\n.*", code)[0].split()) if "def splice" in code else code[3:80]
