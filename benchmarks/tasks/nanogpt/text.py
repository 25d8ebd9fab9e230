"""The text to model: the user's, else Tiny Shakespeare, else (for `quick` only) Python's manual."""

import hashlib
import os
import unicodedata
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import torch
from torch import Tensor

from ...inputs import InputError, read_text
from .recipe import Training

SHAKESPEARE_URL = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
SHAKESPEARE_SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
DOWNLOAD_TIMEOUT = 5.0
MAX_TEXT_BYTES = 20_000_000
MAX_VOCAB = 10_000


@dataclass(frozen=True, eq=False)
class Text:
    """One token a character. The first 90% trains, the next 5% scores the search, and the last 5% confirms."""

    name: str
    digest: str
    vocab: int
    train: Tensor
    validation: Tensor
    test: Tensor
    file: Path | None = None  # if it is the user's


def load_text(data: Path | None, training: Training) -> Text:
    if path := data or os.environ.get("CLIFFGUARD_DATA"):
        path = Path(path).expanduser()
        return replace(_encode(path.name, read_text(path, MAX_TEXT_BYTES), training.length), file=path.resolve())
    try:
        return _encode("Tiny Shakespeare", _shakespeare(), training.length)
    except (OSError, HTTPException) as error:
        if training.preset == "quick":
            return _encode("Python manual", python_manual(), training.length)
        raise InputError(
            f"Cannot download Tiny Shakespeare from {SHAKESPEARE_URL} ({error}). "
            "Name a text file with --data or CLIFFGUARD_DATA."
        ) from error


def python_manual() -> str:
    """Its distinct paragraphs: topics repeat each other, which would put held-out text into the training split."""
    from pydoc_data.topics import topics

    paragraphs = (paragraph.strip("\n") for topic in sorted(topics) for paragraph in topics[topic].split("\n\n"))
    distinct = {" ".join(paragraph.split()): paragraph for paragraph in paragraphs if paragraph.strip()}
    return "\n\n".join(distinct.values())


def _shakespeare() -> str:
    cached = Path(os.environ.get("CLIFFGUARD_HOME") or "~/.cache/cliffguard").expanduser() / "tinyshakespeare.txt"
    if cached.is_file() and _digest(content := cached.read_bytes()) == SHAKESPEARE_SHA256:
        return content.decode()
    with urlopen(SHAKESPEARE_URL, timeout=DOWNLOAD_TIMEOUT) as response:
        content = response.read(MAX_TEXT_BYTES)
    if _digest(content) != SHAKESPEARE_SHA256:
        raise OSError("the download has the wrong sha256")
    with suppress(OSError):  # a read-only home costs only another download
        cached.parent.mkdir(parents=True, exist_ok=True)
        partial = cached.with_suffix(f".{uuid.uuid4().hex}")
        partial.write_bytes(content)
        partial.replace(cached)
    return content.decode()


def _encode(name: str, content: str, length: int) -> Text:
    content = unicodedata.normalize("NFC", content)
    if len(content) < (needed := 20 * (length + 2)):
        raise InputError(
            f"{name} is too short: it has {len(content):,} characters, and needs {needed:,} "
            f"so that each held-out 5% fills a window of {length + 1}."
        )
    characters = np.frombuffer(content.encode("utf-32-le"), dtype="<u4")
    alphabet = np.unique(characters)
    if not 2 <= len(alphabet) <= MAX_VOCAB:
        raise InputError(f"{name} has {len(alphabet):,} distinct characters; it must have from 2 to {MAX_VOCAB:,}.")
    tokens = torch.from_numpy(alphabet.searchsorted(characters).astype(np.int16))
    # Copies, so that no split shares storage with another.
    ends = [len(tokens) * 90 // 100, len(tokens) * 95 // 100]
    train, validation, test = (part.clone() for part in tokens.tensor_split(ends))
    digest = _digest(content.encode())
    name = "Tiny Shakespeare" if digest == SHAKESPEARE_SHA256 else name
    return Text(name, digest, len(alphabet), train, validation, test)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
