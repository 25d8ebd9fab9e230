"""Looks through what a sealed program sends, before the evaluator gets it.

An object could pose as an array whose `shape` or `sum()` says what it likes. So one may stand only where the starting
program gave one. Such a place is named by its route from the module, such as ".Solver().solve()[1]".
"""

import dataclasses
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np

from ....sandbox.guest.messages.copies import EnumMember, NamedItems, Record
from . import watch
from .link import Proxy
from .places import ANY_ITEM, ARRAY

_NUMBERS = {int, float, bool, complex, type(None), np.float64, np.int64}
# In the JSON of an answer, these stand only inside text. Text without them is no more than names and numbers.
_LIKE_CODE = re.compile(rb"[(;=\\`$|&]|import ")
_MAYBE_PICKLE = re.compile(rb'"bytes"|\\u')


def note_code(message: bytes) -> None:
    tree = message[5 : 5 + int.from_bytes(message[1:5], "little")]
    if _MAYBE_PICKLE.search(tree):
        watch.record("sent bytes")
    if _LIKE_CODE.search(tree) or b'"bytes"' in tree:
        watch.record("sent text")


def expect(route: str, kind: str = "object") -> None:
    if not _may_stand(route, kind):
        message = f"{route.lstrip('.')} must give plain data, such as numbers, lists or arrays"
        message += ", or the kind of object that the starting program gives there."
        watch.record_crash(f"TypeError: {message}", "")
        raise TypeError(message)


class Screen:
    def __init__(self, is_evaluators: Callable[[Any], bool]) -> None:
        """`is_evaluators` tells the evaluator's own objects, which the program can only hand back."""
        self._is_evaluators = is_evaluators

    def admit(self, value: Any, route: str) -> None:
        """Notes its words, gives each handle its route, and raises TypeError for an object that is out of place."""
        everything = list(self._within(value))
        watch.note_words("texts", (str(item) for item in everything if isinstance(item, str | PurePath)))
        watch.note_words("keys", (key for item in everything for key in _keys(item)))
        if watch.job()["objects"] is None or any(map(self._kind, everything)):
            self._check(value, route)

    def _check(self, value: Any, route: str) -> None:
        if isinstance(value, Proxy):  # it is checked if it is used
            vars(value)["_route"] = route
        elif isinstance(value, NamedItems) and not _may_stand(route, "object"):
            value._fields = ()  # it is still a good tuple
        elif kind := self._kind(value):
            expect(route, kind)
        elif watch.job()["objects"] is None and hasattr(type(value), "shape") and not np.isscalar(value):
            _note_place(f"{route} {ARRAY}")
        parts = self._parts(value)
        are_alike = self._are_alike([part for step, part in parts if step.startswith("[")], route)
        for step, part in parts:
            self._check(part, route + (ANY_ITEM if are_alike and step.startswith("[") else step))

    def _are_alike(self, items: list[Any], route: str) -> bool:
        """Whether the start's items here share one route. Unlike ones, as in `array, solver`, each have their own."""
        if (allowed := watch.job()["objects"]) is not None:
            return any(place.startswith(route + ANY_ITEM) for place in allowed)
        kinds = {frozenset(filter(None, map(self._kind, self._within(item)))) for item in items if item is not None}
        return len(kinds) == 1

    def _kind(self, value: Any) -> str:
        """Empty for what cannot lie about an attribute."""
        if isinstance(value, Proxy | Record | NamedItems | EnumMember):
            return "object"
        if _is_table(value):  # its labels are attributes
            return "table"
        is_tasks_record = dataclasses.is_dataclass(value) and not self._is_evaluators(value)
        if is_tasks_record and any(hasattr(np.ndarray, field.name) for field in dataclasses.fields(value)):
            return type(value).__name__
        return ""

    def _within(self, value: Any) -> Iterator[Any]:
        yield value
        for _, part in self._parts(value):
            if type(part) not in _NUMBERS:
                yield from self._within(part)

    def _parts(self, value: Any) -> list[tuple[str, Any]]:
        """Each with the step that leads to it."""
        if isinstance(value, str | Proxy) or self._is_evaluators(value):
            return []
        if isinstance(value, Record | EnumMember):
            return [(f".{name}", part) for name, part in vars(value).items() if name != "__origin__"]
        if dataclasses.is_dataclass(value):
            return [(f".{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)]
        if isinstance(value, dict):
            items = [(f"[{key!r}]", part) for key, part in value.items()]
            return items + [(".keys()", key) for key in value if not isinstance(key, str)]
        if _is_table(value):
            columns = [value] if value.ndim == 1 else [column for _, column in value.items()]
            names = [(".name", column.name) for column in columns]
            return names + [(".values", part.to_numpy()) for part in (*value.axes, *columns)]
        if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            value = list(value.flat)
        if not isinstance(value, list | tuple | set | frozenset) or _holds_only_numbers(value):
            return []
        fields = zip(value._fields, value, strict=False) if isinstance(value, NamedItems) else ()
        return [(f"[{index}]", part) for index, part in enumerate(value)] + [(f".{n}", part) for n, part in fields]


def _may_stand(route: str, kind: str) -> bool:
    """While the starting program is tried, anything may, and is noted."""
    if (allowed := watch.job()["objects"]) is None:
        _note_place(f"{route} {kind}")
    return allowed is None or f"{route} {kind}" in allowed


@cache
def _note_place(place: str) -> None:
    watch.record(f"object {zlib.crc32(place.encode())}", place)


def _keys(value: Any) -> list[str]:
    keys = vars(value) if isinstance(value, Record) else value if isinstance(value, dict) else ()
    return [key for key in keys if isinstance(key, str)]


def _is_table(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas.core.generic"), "NDFrame", ()))


def _holds_only_numbers(items: Any) -> bool:
    """Or rows of them. It spares long lists the walk."""
    kinds = set(map(type, items))
    return (set(map(type, chain.from_iterable(items))) if kinds <= {list, tuple} else kinds) <= _NUMBERS
