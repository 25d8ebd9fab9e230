"""Messages on a byte stream: a kind, a length and a body."""

import json
import os
import struct
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any

HEADER = struct.Struct("<BQ")
MAX_BYTES = 512 << 20
MAX_TEXT = 8000  # of an error's message, its traceback, and the printed output
_CHUNK = 1 << 18

Bytes = bytes | bytearray


class Kind(IntEnum):
    VALUE = 1
    EXCEPTION = 2
    MEMORY = 3
    UNSENDABLE = 4


def pack(body: Bytes, kind: Kind = Kind.VALUE) -> bytes:
    return HEADER.pack(kind, len(body)) + body


def send(fd: int, body: Bytes, kind: Kind = Kind.VALUE) -> None:
    rest = memoryview(pack(body, kind))
    while rest:
        rest = rest[os.write(fd, rest) :]


def send_json(fd: int, value: Any, kind: Kind = Kind.VALUE) -> None:
    send(fd, json.dumps(value).encode(), kind)


def receive(fd: int) -> bytearray:
    """The next body from a trusted peer. Raises EOFError once it is gone."""
    read = partial(os.read, fd)
    _, size = HEADER.unpack(read_exactly(read, HEADER.size))
    return read_exactly(read, size)


def read_exactly(read: Callable[[int], bytes], size: int) -> bytearray:
    """Memory grows with what arrives, never with what was announced."""
    data = bytearray()
    while len(data) < size:
        if not (chunk := read(min(size - len(data), _CHUNK))):
            raise EOFError
        data += chunk
    return data
