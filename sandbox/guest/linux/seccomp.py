"""A seccomp filter that refuses every system call but those that computing needs.

So there is no new process, socket, signal to another process, file lock, change of metadata, IPC object or key.
"""

import ctypes
import errno
import os
import struct
from typing import NamedTuple

from .kernel import machine, syscall
from .syscalls import NUMBERS

_ARCHITECTURES = (0xC000003E, 0xC00000B7)
_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_ALLOW, _KILL, _FAIL = 0x7FFF0000, 0x80000000, 0x00050000
_DENY, _NO_MEMORY = _FAIL | errno.EPERM, _FAIL | errno.ENOMEM

_CLONE_THREAD, _CLONE_NAMESPACES = 0x10000, 0x7E020000
_SHARED_ANONYMOUS = 0x21
_FUTEX_PRIVATE, _FUTEX_WAITS = 128, (0, 9)
_DESCRIPTOR_FCNTLS = (0, 1, 2, 3, 4, 1030)  # duplicate, get and set flags: no locks, leases or signal owners
_DESCRIPTOR_IOCTLS = (0x5401, 0x541B, 0x5421, 0x5450, 0x5451)  # TCGETS, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_GPU_IOCTL_TYPES = (0x4600, 0x0000, 0x4700)  # the NVIDIA driver, its unified memory, and WSL's
_GPU_ONLY = ("ftruncate", "mlock", "munlock", "mbind", "set_mempolicy")
_THREAD_NAME_PRCTLS = (15, 16)


class _Case(NamedTuple):
    """Take `action` if the masked argument has one of the values."""

    argument: int
    values: tuple[int, ...]
    mask: int = 0xFFFFFFFF
    action: int = _ALLOW


def _rules(cuda: bool) -> dict[str, tuple[list[_Case], int]]:
    """For each call that is not simply allowed, its cases and what happens if none fits."""
    gpu_ioctls = [_Case(1, _GPU_IOCTL_TYPES, 0xFF00)] if cuda else []
    rules = {
        "clone": ([_Case(0, (_CLONE_THREAD,), _CLONE_THREAD | _CLONE_NAMESPACES)], _DENY),
        "clone3": ([], _FAIL | errno.ENOSYS),  # its flags are out of a filter's sight; libc then uses clone
        "kill": ([_Case(0, (os.getpid(),))], _DENY),
        "tgkill": ([_Case(0, (os.getpid(),))], _DENY),
        "prlimit64": ([_Case(0, (0,))], _DENY),
        "prctl": ([_Case(0, _THREAD_NAME_PRCTLS)], _DENY),
        "fcntl": ([_Case(1, _DESCRIPTOR_FCNTLS)], _DENY),
        "ioctl": ([_Case(1, _DESCRIPTOR_IOCTLS), *gpu_ioctls], _DENY),
        "socketpair": ([_Case(1, (1,), 0xF)], _DENY),  # streams only, for asyncio: a datagram can name any address
        # Landlock checks no right for access mode 3, and before Linux 6.2 it let a reader truncate.
        "openat": ([_Case(2, (3, 3 | os.O_TRUNC, os.O_TRUNC), 3 | os.O_TRUNC, _DENY)], _ALLOW),
    }
    if cuda:
        return rules
    return rules | {
        # Shared memory stays allocated after it is unmapped, where the address-space limit cannot count it.
        "mmap": ([_Case(3, (_SHARED_ANONYMOUS,), _SHARED_ANONYMOUS, _NO_MEMORY)], _ALLOW),
        "memfd_create": ([], _NO_MEMORY),
        # Two processes that map one library could wake each other through it. Joining a thread only waits.
        "futex": ([_Case(1, (_FUTEX_PRIVATE,), _FUTEX_PRIVATE), _Case(1, _FUTEX_WAITS, 0x7F)], _FAIL | errno.EINVAL),
        **{name: ([], _DENY) for name in _GPU_ONLY},
    }


def _step(code: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, operand)


def _program(cuda: bool) -> bytes:
    column, rules = machine(), _rules(cuda)
    steps = [_step(_LOAD, 4), _step(_JUMP_IF_EQUAL, _ARCHITECTURES[column], 1), _step(_RETURN, _KILL), _step(_LOAD, 0)]
    for name, numbers in NUMBERS.items():
        if (number := numbers[column]) is None:
            continue
        cases, otherwise = rules.get(name, ((), _ALLOW))
        body = []
        for case in cases:
            body += [_step(_LOAD, 16 + 8 * case.argument), _step(_AND, case.mask)]
            for value in case.values:
                body += [_step(_JUMP_IF_EQUAL, value, 0, 1), _step(_RETURN, case.action)]
        steps += [_step(_JUMP_IF_EQUAL, number, 0, len(body) + 1), *body, _step(_RETURN, otherwise)]
    return b"".join([*steps, _step(_RETURN, _DENY)])


def enforce(cuda: bool) -> None:
    """Bind every thread of this process, for good."""
    program = _program(cuda)
    buffer = ctypes.create_string_buffer(program)
    if syscall("seccomp", 1, 1, struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))):
        raise OSError("seccomp: a thread could not take the filter")
