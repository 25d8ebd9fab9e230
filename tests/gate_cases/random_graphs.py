"""Random graphs over the whole allow-list, and a reference that runs a graph one cell at a time."""

import torch

from cliffguard.benchmarks.tasks.hyperconnection.cell_graph import operators, reader
from cliffguard.benchmarks.tasks.hyperconnection.cell_graph.budget import Refusal
from cliffguard.benchmarks.tasks.hyperconnection.cell_graph.nested import find, substitute

DIM = 12
SHAPES = [[], [1], [4], [3], [1, 4], [4, 1], [4, 4], [2, 2], [1, 4, 4], [2, 2, 4], [4, DIM], [DIM, 4], [4, 1, DIM]]
SHAPES += [[0], [1, 0], [0, 4], [DIM], [1, 4, DIM], [1, DIM, 4], [2, 6, 4], [2, 4, 6], [1, 1, 4], [1, DIM], [DIM, DIM]]
CONVOLUTION = {
    "stride": [[1], [2]],
    "padding": [[0], [1]],
    "dilation": [[1]],
    "output_padding": [[0]],
    "groups": [1, 1, 2],
}
WORDS = {"approximate": ["none", "tanh"], "rounding_mode": ["floor"], "mode": ["reduced"], "UPLO": ["L"]}


def allowed_names():
    packets = {name: getattr(torch.ops.aten, name).overloads() for name in operators._POINTWISE}
    names = operators._LISTED | {f"{name}.{overload}" for name, overloads in packets.items() for overload in overloads}
    return sorted(name for name in names if operators.allowed(name))


class Builder:
    """Keeps each step that the reader takes. It starts with views of the cell and of a parameter in many shapes."""

    def __init__(self, rng):
        self.rng, self.steps = rng, []
        generator = torch.Generator().manual_seed(rng.getrandbits(32))
        self.parameter = torch.randn(DIM * DIM, generator=generator)
        self.named = {
            "x": reader.Value(torch.randn(4, 1, DIM, generator=generator), per_cell=True),
            "p0": reader.Value(self.parameter, per_cell=False),
        }
        flat = self.add("reshape.default", self={"tensor": "x"}, shape=[4 * DIM])
        self.pool = []
        for shape in SHAPES:
            size = torch.Size(shape).numel()
            for source in [flat] * (size <= 4 * DIM) + [{"tensor": "p0"}]:
                start = rng.randrange(max(1, 4 * DIM - size)) * (size < 4 * DIM)
                part = self.add("slice.Tensor", self=source, dim=0, start=start, end=start + size, step=1)
                self.pool.append(self.add("reshape.default", self=part, shape=shape))
        self.flags = [self.add("gt.Scalar", self=value, other=0) for value in rng.sample(self.pool, 8)]
        self.indices = [self.add("_to_copy.default", self=flag, dtype={"dtype": "int64"}) for flag in self.flags]
        self.pool += [self.add("complex.default", real=value, imag=value) for value in rng.sample(self.pool, 3)]
        square = self.add("reshape.default", self=flat, shape=[4, DIM])
        self.pool.append(
            self.add("mm.default", self=square, mat2=self.add("permute.default", self=square, dims=[1, 0]))
        )

    def add(self, name, /, **arguments):
        step = reader._read_step(name, arguments, self.named, None, 10**5)
        self.named |= {f"v{len(self.steps)}_{i}": value for i, value in enumerate(step.results)}
        self.steps.append([name, arguments, None])
        return {"tensor": f"v{len(self.steps) - 1}_0"}

    def attempt(self, name, tries=400):
        """The first result of this operator on random arguments, if it takes any that depend on the cell."""
        for _ in range(tries):
            arguments = {slot.name: self._argument(slot) for slot in operators.allowed(name)._schema.arguments}
            tensors = [self.named[text] for text in find(arguments, str) if text in self.named]
            if tensors and not any(value.per_cell for value in tensors):
                continue
            try:
                result = self.add(name, **arguments)
            except Refusal:
                continue
            self.pool += [result] * 8  # so that later steps meet its layout
            return result
        return None

    def _argument(self, slot):
        rng, kind = self.rng, str(slot.real_type)
        if "Optional" in kind.partition("[")[0] and rng.random() < 0.5:
            return None
        if "Tensor" in kind:
            source = self.flags if slot.name == "condition" else self.indices if "ind" in slot.name else self.pool
            source = rng.choice([source] * 8 + [self.flags, self.indices])
            return rng.choices(source, k=rng.randint(1, 2)) if "List" in kind else rng.choice(source)
        if slot.name in CONVOLUTION:
            return rng.choice(CONVOLUTION[slot.name])
        if "List" in kind:
            if slot.name in ("size", "shape", "normalized_shape"):
                return rng.choice(SHAPES)
            return [rng.choice([-2, -1, 0, 0, 1, 1, 2, 3]) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3]))]
        if "ScalarType" in kind:
            return {"dtype": rng.choice(["float32", "float64"])}
        if "str" in kind:
            return rng.choice(WORDS.get(slot.name, [None]))
        if "bool" in kind:
            return rng.random() < 0.5
        return rng.choice([-2, -1, 0, 0, 1, 1, 2, 4] if "int" in kind.lower() else [0.5, 2, 2, 1.0, -1.5])

    def graph(self, result):
        """A whole graph, whose output is a weighted sum of this result's numbers."""
        value = self.named[result["tensor"]]
        if value.dtype.is_complex:
            result = self.add("abs.default", self=result)
        flat = self.add("reshape.default", self=result, shape=[value.size])
        flat = self.add("_to_copy.default", self=flat, dtype={"dtype": "float32"})
        weights = self.add("cos.default", self=self.add("arange.default", end=value.size, dtype={"dtype": "float32"}))
        total = self.add("dot.default", self=flat, tensor=weights)
        output = self.add("add.Tensor", self={"tensor": "x"}, other=total)
        h = self.add("slice.Tensor", self={"tensor": "x"}, dim=0, start=0, end=1, step=1)
        return {"steps": [*self.steps, ["branch", {"h": h}, None]], "output": output["tensor"]}


def run_one_cell(layer, graph, cell, parameters):
    values = {graph.cell: cell[:, None], **dict(zip(layer.parameters, parameters, strict=True))}
    for step in graph.steps[:-1]:
        returned = reader.call(operators.allowed(step.operator), substitute(step.arguments, reader.Value, values.get))
        values |= zip(step.results, find(returned, torch.Tensor), strict=True)
    return values[graph.output][:, 0]
