"""Finds and replaces the tensors, or whatever stands for them, among an operator's arguments or results."""

from collections.abc import Callable
from types import UnionType
from typing import Any


def find(value: Any, kind: type | UnionType) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        return [found for item in (value.values() if isinstance(value, dict) else value) for found in find(item, kind)]
    return [value] if isinstance(value, kind) else []


def substitute(value: Any, kind: type, replacement: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: substitute(item, kind, replacement) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [substitute(item, kind, replacement) for item in value]
    return replacement(value) if isinstance(value, kind) else value
