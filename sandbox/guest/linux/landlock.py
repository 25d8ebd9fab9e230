"""Which files a candidate may open: the Python installation and shared libraries, to read. It may create none."""

import os
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from .kernel import syscall

_WRITE, _READ, _LIST, _TRUNCATE = 1 << 1, 1 << 2, 1 << 3, 1 << 14
# pydoc_data is a task's fallback text, and an installed cliffguard holds the scorers.
# Another site-packages may lie inside the standard library; it is readable only if it is on the path itself.
_HIDDEN = ("pydoc_data", "cliffguard", "__editable__", "site-packages", "dist-packages")
_LIBRARY = re.compile(r"(lib|ld-).*\.so[.\d]*")
_SYSTEM = ("/etc/ld.so.cache", "/dev/urandom", "/proc/cpuinfo", "/sys/devices/system/cpu", "/usr/share/zoneinfo")
_GPU_FACTS = ("/proc/driver", "/proc/devices", "/proc/modules", "/proc/meminfo", "/proc/sys/vm", "/sys/devices",
              "/sys/module", "/sys/bus/pci", "/usr/lib/wsl")  # fmt: skip


def version() -> int:
    return syscall("landlock_create_ruleset", 0, 0, 1)


def ruleset(cuda: bool) -> int:
    """A descriptor for `enforce`. With `cuda`, it suits only the process that made it."""
    known = (1 << {1: 13, 2: 14}.get(version(), 15)) - 1  # each version knows more rights, all denied unless granted
    rules = syscall("landlock_create_ruleset", struct.pack("Q", known), 8)
    for path, access in _grants(cuda):
        try:
            target = os.open(path, os.O_PATH)
        except OSError:
            continue  # not on this machine, or out of this user's reach
        access = access if path.is_dir() else access & ~_LIST
        syscall("landlock_add_rule", rules, 1, struct.pack("=Qi", access & known, target))
        os.close(target)
    return rules


def enforce(rules: int) -> None:
    syscall("landlock_restrict_self", rules)
    os.close(rules)


def _grants(cuda: bool) -> Iterator[tuple[Path, int]]:
    for folder in filter(Path.is_dir, map(Path, sys.path)):
        yield folder, _LIST
        yield from ((entry, _READ) for entry in folder.iterdir() if not entry.name.startswith(_HIDDEN))
    for folder in _library_folders():
        yield from ((library, _READ) for library in folder.glob("*.so*") if _LIBRARY.fullmatch(library.name))
    yield from ((Path(path), _READ | _LIST) for path in _SYSTEM + (_GPU_FACTS if cuda else ()))
    yield Path(os.devnull), _READ | _WRITE
    if cuda:
        yield from ((path, _READ | _WRITE | _LIST) for path in (*Path("/dev").glob("nvidia*"), Path("/dev/dxg")))
        yield Path("/proc/self"), _READ | _WRITE | _LIST | _TRUNCATE  # the driver fails if it cannot name its threads


def _library_folders() -> set[Path]:
    """Where the libraries loaded so far came from, and so where a later import will look."""
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    folders = {Path(file).parent for file in mapped if ".so" in file}
    folders |= {Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder}
    folders.add(Path(sys.base_prefix, "lib"))
    return {folder for folder in folders if not any(map(folder.is_relative_to, sys.path))}
