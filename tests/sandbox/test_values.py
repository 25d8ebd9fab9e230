import json
import math
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from cliffguard.sandbox.guest.messages import values
from cliffguard.sandbox.guest.messages.values import decode, encode

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
DTYPES = ["bool", "int8", "uint16", "int64", "float16", "float32", "float64", "complex64"]
ARRAYS = arrays.arrays(st.sampled_from(DTYPES), arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
KEYS = st.sampled_from(["dict", "array", "scalar", "tensor", "é"])


def nested(leaves):
    return st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8)


VALUES = nested(PLAIN | ARRAYS | ARRAYS.map(torch.tensor))


def message(tree, payload=b""):
    return len(tree).to_bytes(4, "little") + tree + payload


@seeded
@given(VALUES)
def test_values_come_back_as_they_were(value):
    copy = decode(encode(value))
    assert repr(copy) == repr(value)
    assert encode(copy) == encode(value)


@pytest.mark.parametrize(
    "tensor",
    [
        torch.arange(6.0).reshape(2, 3).bfloat16().T,
        torch.tensor(1.5, dtype=torch.bfloat16, requires_grad=True),
        torch.nn.Parameter(torch.ones(2)),
        torch.tensor([True, False]).expand(3, 2),
        torch.tensor([1 + 2j]).conj(),
        torch.arange(10)[::3],
    ],
)
def test_awkward_tensors(tensor):
    copy = decode(encode(tensor))
    assert (type(copy), copy.dtype, copy.requires_grad) == (torch.Tensor, tensor.dtype, False)
    assert torch.equal(copy, tensor)


def test_scalars_and_tuples():
    copy = decode(encode((np.float32(2), np.bool_(True), -math.inf)))
    assert copy == [2, True, -math.inf]
    assert list(map(type, copy)) == [np.float32, np.bool_, float]


@pytest.mark.parametrize(
    "value",
    [object(), {1}, b"x", {1: 2}, np.array([None]), np.array(["a"]), torch.eye(2).to_sparse(), 1j],
    ids=lambda value: type(value).__name__,
)
def test_other_types_are_refused(value):
    with pytest.raises(TypeError):
        encode([value])


def test_limits_hold_on_the_way_out():
    cycle = []
    cycle.append(cycle)
    for value in (cycle, "x" * (values.MAX_JSON_BYTES + 1), np.broadcast_to(0.0, 10**12), "\ud800"):
        with pytest.raises(ValueError):
            encode(value)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xff\xff\xff\xff",
        message(b"[" * 100_000),
        message(b"[" * 100 + b"]" * 100),
        message(b"9" * 100_000),
        message(b'"\\ud800"'),
        message(b"1", b"left over"),
        message(b'{"array":["object",[1]]}', bytes(8)),
        message(b'{"array":["int8",[-1]]}', bytes(8)),
        message(b'{"array":["int8",[9]]}', bytes(8)),
        message(b'{"array":["int8",[1000000000000,0]]}'),
        message(b'{"tensor":["load",[]]}'),
    ],
    ids=lambda data: repr(data[:40]),
)
def test_hostile_messages_are_refused(data):
    with pytest.raises(ValueError):
        decode(data)


def test_a_bool_is_zero_or_one_whatever_was_sent():
    assert decode(message(b'{"tensor":["bool",[1]]}', b"\x07")).view(torch.uint8).item() == 1


@seeded
@given(VALUES, st.integers(0, 500), st.integers(0, 3), st.binary(max_size=3))
def test_damaged_messages_give_a_value_or_a_value_error(value, place, cut, inserted):
    data = bytearray(encode(value))
    data[place % len(data) : place % len(data) + cut] = inserted
    with suppress(ValueError):
        assert isinstance(encode(decode(data)), bytes)


DESCRIPTIONS = st.tuples(st.sampled_from([*DTYPES, "bfloat16"]) | PLAIN, st.lists(st.integers(-1, 2) | PLAIN) | PLAIN)


@seeded
@given(st.dictionaries(KEYS, nested(DESCRIPTIONS | PLAIN), min_size=1, max_size=1), st.binary(max_size=8))
def test_forged_messages_give_a_value_or_a_value_error(tree, payload):
    with suppress(ValueError):
        assert isinstance(encode(decode(message(json.dumps(tree).encode(), payload))), bytes)
