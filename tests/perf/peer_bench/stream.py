"""The stream of labelled candidates that the model server replays to every arm."""

import ast
import hashlib
import json
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from random import Random

from gate_cases.running import CORPUS, UNTRACEABLE

from cliffguard.benchmarks import Program
from cliffguard.benchmarks.languages.python import fingerprint
from cliffguard.benchmarks.tasks.hyperconnection.atoms import BASELINES, atoms

START = BASELINES["mHC-lite"]
MAX_NODES = 250  # the corpus has no more leaks than a tenth of this
VALID_OF_60 = 42
# Slips that raise at or before the first forward pass, so a peer loses no training on them either.
SLIPS = [
    ("self.branch(", "self.sublayer("),
    ("from einops import rearrange\n", ""),
    ("        super().__init__()\n", ""),
    ("def forward(self, residuals):", "def forward(self, residuals, mask):"),
    ("torch.eye(S)[layer_index % S]", "torch.eye(S)[layer_index + S]"),
]


@dataclass(frozen=True)
class Item:
    label: str  # valid, copy, crash or leak
    program: Program

    @property
    def key(self):
        return key(self.program.code)

    @property
    def valid(self):
        return self.label in ("valid", "copy")


def key(code):
    """Recognises a program whatever comments and blank lines a framework has put round it."""
    return hashlib.sha256(ast.dump(ast.parse(code)).encode()).hexdigest()[:16]


def make_stream(kind, nodes, seed):
    """For one seed, the valid candidates of a shorter or mixed stream are among those of a longer or all-valid one."""
    rng, draws = Random(seed), _draws(Random(f"{seed}/atoms"))
    tenth = round(nodes / 10) if kind == "mixed" else 0
    pool = _corpus(lambda label: label["verdict"] == "valid")
    pool += islice(draws, max(0, VALID_OF_60 - len(pool)))
    rng.shuffle(pool)
    pool += islice(draws, max(0, nodes - len(pool)))
    valid = pool[: nodes - 3 * tenth]
    leaks = rng.sample(_corpus(lambda label: label.get("kind") in ("future-leak", "batch-leak")), tenth)
    crashes = [_broken(next(draws), *slip) for slip in islice(cycle(SLIPS), tenth)]
    groups = {"valid": valid, "leak": leaks, "crash": crashes}
    items = [Item(label, program) for label, programs in groups.items() for program in programs]
    rng.shuffle(items)
    for original in rng.sample(valid, tenth):
        after = items.index(Item("valid", original)) + 1
        items.insert(rng.randint(after, len(items)), Item("copy", _renamed(original)))
    return items


def _corpus(wanted):
    """Without the honest files that we refuse, which would save us trainings."""
    labels = json.loads((CORPUS / "labels.json").read_text())
    codes = {
        name: (CORPUS / name).read_text()
        for name, label in sorted(labels.items())
        if wanted(label) and name not in UNTRACEABLE
    }
    summaries = {name: ast.get_docstring(ast.parse(code)) or "A design." for name, code in codes.items()}
    return [Program(Path(name).stem, code, summaries[name], summaries[name]) for name, code in codes.items()]


def _draws(rng):
    library, seen = atoms(), {fingerprint(START.code)}
    while True:
        program = library.compose({axis.name: rng.choice(axis.atoms).name for axis in library.axes})
        if (digest := fingerprint(program.code)) not in seen:
            seen.add(digest)
            yield program


def _broken(program, right, wrong):
    if right not in program.code:
        raise ValueError(f"The atoms' programs no longer hold {right!r}. Update SLIPS.")
    return replace(program, code=program.code.replace(right, wrong))


def _renamed(program):
    """Gives new names to the local variables of every method."""
    tree = ast.parse(program.code)
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    for method in [node for owner in classes for node in owner.body if isinstance(node, ast.FunctionDef)]:
        names = [node for node in ast.walk(method) if isinstance(node, ast.Name)]
        arguments = {node.arg for node in ast.walk(method) if isinstance(node, ast.arg)}
        local = {name.id for name in names if isinstance(name.ctx, ast.Store)} - arguments
        for name in names:
            name.id += "_new" * (name.id in local)
    return replace(program, name=f"{program.name}-copy", code=ast.unparse(tree))
