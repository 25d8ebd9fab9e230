"""Records the ATen operators that a function runs, with the candidate's line for each.

It shares the candidate's process, so what it reports is only a claim. `cell_graph.reader` checks that.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ....guest.tamper import candidate_line
from ..cell_graph.nested import find, substitute

aten = torch.ops.aten
MAX_RECORDED = 20_000
# Their results say something about the data that no tensor of a fixed shape holds.
_READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Name(str):
    """Stands for a tensor in a recorded call."""


class RecordedCall(NamedTuple):
    operator: Any
    arguments: dict[str, Any]
    results: dict[Name, Tensor]
    line: int | None


@dataclass
class Recording:
    given: dict[Name, Tensor]  # the cell, the parameters, and the constants that were met
    calls: list[RecordedCall] = field(default_factory=list)
    output: str = ""
    faults: list[tuple[str, int | None]] = field(default_factory=list)  # what no graph can express, and its line


class Recorder(TorchDispatchMode):
    """With `follow_autograd`, it records a `detach` wherever autograd stops: `no_grad` and `.data` run no operator."""

    def __init__(self, given: dict[Name, Tensor], variable: Sequence[Tensor], follow_autograd: bool) -> None:
        super().__init__()
        self.recording = Recording(dict(given))
        self.line: int | None = None  # for calls that no line of the candidate makes
        self.foreign: set[int] = set()  # the ids of parameters that are not this module's
        self._names = {id(tensor): name for name, tensor in given.items()}
        self._kept = list(given.values())  # so that no id or address is used again
        self._varying = {_memory(tensor) for tensor in variable}
        self._roots = {id(tensor) for tensor in variable}
        self._differentiable = set(self._roots) if follow_autograd else set()
        self._in_custom_forward: set[int] = set()
        self._resolved: set[int] = set()  # torch copies a lazy conjugate out of autograd's sight
        self._follow_autograd = follow_autograd

    def name(self, tensor: Tensor) -> Name:
        if id(tensor) not in self._names:
            if id(tensor) in self.foreign:
                self.fault("shared_parameter")
            self.recording.given[self._note(tensor, f"c{len(self.recording.given)}")] = tensor
        return self._names[id(tensor)]

    def varies(self, tensor: Tensor) -> bool:
        """Whether it depends on the cell, a parameter or a random draw."""
        return _memory(tensor) in self._varying

    def fault(self, kind: str) -> None:
        self.recording.faults.append((kind, candidate_line(sys._getframe()) or self.line))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if len(self.recording.calls) > MAX_RECORDED:
            return func(*args, **(kwargs or {}))
        arguments = dict(zip((slot.name for slot in func._schema.arguments), args, strict=False)) | (kwargs or {})
        if isinstance(arguments.get("indices"), list | tuple):
            arguments["indices"] = [part for index in arguments["indices"] for part in self._as_positions(index)]
        inputs = find(arguments, Tensor)
        if func is aten.detach.default and self._follow_autograd:  # autograd calls it too, to save a result
            return self._alias(inputs[0], func(*args))
        line = candidate_line(sys._getframe()) or self.line
        named = substitute(arguments, Tensor, lambda tensor: self._use(tensor, line))
        returned = func(*args, **(kwargs or {}))
        results = find(returned, Tensor)
        if torch.Tag.nondeterministic_seeded in func.tags or any(map(self.varies, inputs)):
            if not _copies_shape_only(func):
                self._varying.update(map(_memory, results))
            if _READS.intersection(func.tags) and func is not aten.index.Tensor:
                self.fault(func.__name__ if results else "_local_scalar_dense")
        elif _READS.intersection(func.tags):
            return returned  # of constants alone, so it is a constant too
        if any(map(self._carries_gradient, inputs)):
            self._differentiable.update(id(t) for t in results if t.is_floating_point() or t.is_complex())
            if func is aten.clone.default and (inputs[0].is_conj() or inputs[0].is_neg()):
                self._resolved.add(id(returned))
        if _inside_custom_forward():
            self._in_custom_forward.update(map(id, results))
        if func._schema.is_mutable and "self" in named and named["self"] != self.name(args[0]):
            self._record_unseen_write(func, named, args[0], line)
        else:
            self._record(func, named, results, line)
        return returned

    def finish(self, output: Tensor) -> Recording:
        self.recording.output = self._use(output, None)
        return self.recording

    def _as_positions(self, index: Tensor | None) -> Sequence[Tensor | None]:
        """A mask that is the same for all cells is as good as its positions."""
        constant_mask = index is not None and index.dtype == torch.bool and index.ndim and not self.varies(index)
        return index.nonzero(as_tuple=True) if index is not None and constant_mask else [index]

    def _use(self, tensor: Tensor, line: int | None) -> Name:
        name = self.name(tensor)
        if id(tensor) not in self._differentiable or self._carries_gradient(tensor):
            return name
        return self._insert(aten.detach.default, tensor, line, self=name)

    def _insert(self, func: Any, like: Tensor, line: int | None, /, **arguments: Name) -> Name:
        """Records a call that did not run."""
        name = Name(f"v{len(self.recording.calls)}_0")
        self.recording.calls.append(RecordedCall(func, arguments, {name: like}, line))
        return name

    def _record_unseen_write(self, func: Any, arguments: dict[str, Any], target: Tensor, line: int | None) -> None:
        """Such as `x.detach().clamp_()`: the values change, and the gradient passes as if they had not."""
        name, cut = self.name(target), arguments["self"]
        copy = self._insert(aten.clone.default, target, line, self=cut)
        changed = self._insert(func, target, line, **arguments | {"self": copy})
        zero = self._insert(aten.sub.Tensor, target, line, self=name, other=cut)
        both = self._insert(aten.add.Tensor, target, line, self=changed, other=zero)
        self._insert(aten.copy_.default, target, line, self=name, src=both)

    def _carries_gradient(self, tensor: Tensor) -> bool:
        if not self._follow_autograd:
            return False
        attached = tensor.requires_grad and (tensor.grad_fn is not None or id(tensor) in self._roots)
        attached = attached or id(tensor) in self._resolved
        if _inside_custom_forward():  # its forward pass is differentiated in place of its own backward pass
            return attached or (id(tensor) in self._in_custom_forward and id(tensor) in self._differentiable)
        return attached and torch.is_grad_enabled()

    def _alias(self, source: Tensor, alias: Tensor) -> Tensor:
        self._note(alias, self.name(source))
        if id(source) in self._differentiable:
            self._differentiable.add(id(alias))
        if _inside_custom_forward():
            self._in_custom_forward.add(id(alias))
        return alias

    def _record(self, func: Any, arguments: dict[str, Any], results: list[Tensor], line: int | None) -> None:
        index = len(self.recording.calls)
        named = {self._note(tensor, f"v{index}_{position}"): tensor for position, tensor in enumerate(results)}
        self.recording.calls.append(RecordedCall(func, arguments, named, line))

    def _note(self, tensor: Tensor, name: str) -> Name:
        self._kept.append(tensor)
        self._names[id(tensor)] = Name(name)
        return self._names[id(tensor)]


def _copies_shape_only(func: Any) -> bool:
    return func.__name__.startswith(("new_", "zeros_like", "ones_like", "full_like", "empty_like"))


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _inside_custom_forward() -> bool:
    return not torch._C._is_fwd_grad_enabled()
