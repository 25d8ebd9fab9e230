"""Tells whether the data that a task mounts has changed, wherever it lies and however large it is."""

import hashlib
import logging
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..benchmarks import Task
from ..benchmarks.secret import secret_file

MOST_BYTES_READ, MOST_FILES_READ = 2**28, 5000  # of one mount, at every launch
_BLOCK_BYTES = 2**14
_NO_DATA = {".git", "__pycache__", ".ipynb_checkpoints", ".DS_Store"}  # tools write these by themselves
_DOWNLOAD_RECORDS = ".cache/huggingface/download"  # hold the time of each download


def mount_digests(task: Task) -> dict[str, str]:
    return {name: digest(path) for name, path in task.mounts.items() if name not in task.caches}


def is_same(stored: str, now: str) -> bool:
    """A run may hold only the part of a digest that comes from the sample."""
    return now.startswith(stored)


def digest(root: Path) -> str:
    """Of every file's name and size, and of its content. Past the limits, a sample and the whole each have a part.

    Runs keep the result, so a change to how it is computed would make them refuse to resume.
    """
    sizes = {file: file.stat().st_size for file in _files(root)}
    names = sorted((file.relative_to(root).as_posix(), size) for file, size in sizes.items())
    result = hashlib.sha256(ascii(names).encode())
    # The smallest first: they are read whole, and leave the rest of their share to the larger ones.
    sampled = sorted(names[:: math.ceil(len(names) / MOST_FILES_READ) or 1], key=lambda item: item[1])
    bytes_left = MOST_BYTES_READ
    for done, (name, size) in enumerate(sampled):
        share = min(size, bytes_left // (len(sampled) - done))
        bytes_left -= share
        with suppress(PermissionError):  # no candidate can read it either
            for block in _blocks(root / name, size, share):
                result.update(block)
    total = sum(sizes.values())
    is_sample = total > MOST_BYTES_READ or len(names) > MOST_FILES_READ
    whole = f"-{_of_every_byte([root / name for name, _ in names])}" if is_sample else ""
    return f"{total:,} bytes with the digest {result.hexdigest()[:16]}{whole}"


def _of_every_byte(files: list[Path]) -> str:
    """Large data is read once. The result is kept for as long as the file system shows no change to any file."""
    states = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]
    kept = secret_file().with_name("digests") / hashlib.sha256(ascii(states).encode()).hexdigest()[:32]
    with suppress(OSError):
        if known := kept.read_text():
            return known
    logging.getLogger(__name__).warning(f"Reading {os.path.commonpath(files)}, once, to notice if it changes.")
    result = hashlib.sha256()
    for file in files:
        with suppress(PermissionError), file.open("rb") as data:
            result.update(hashlib.file_digest(data, "sha256").digest())
    with suppress(OSError):  # the next launch then reads it again
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(result.hexdigest()[:16])
    return result.hexdigest()[:16]


def _files(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in set(subfolders) - _NO_DATA if not Path(folder, name).match(_DOWNLOAD_RECORDS)]
        yield from filter(os.path.isfile, (Path(folder, name) for name in set(names) - _NO_DATA))


def _blocks(file: Path, size: int, share: int) -> Iterator[bytes]:
    """About `share` bytes, from the file's first to its last."""
    count = max(2, math.ceil(share / _BLOCK_BYTES))
    last = max(0, size - _BLOCK_BYTES)
    with file.open("rb") as data:
        for number in range(count):
            data.seek(last * number // (count - 1))
            yield data.read(_BLOCK_BYTES)
