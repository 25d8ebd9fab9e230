"""Turns a candidate's crash into a finding that says what a repair needs, and little more.

A crashing process chooses every word of its report, and findings reach the next prompt. A whole report could carry
the candidate's inputs to the model that writes its successor. So only the start of the message and a few line numbers
are believed. What the process printed is dropped, and source lines are read from our own copy of the code.
"""

import re
from itertools import groupby

from ..sandbox import CandidateError
from .findings import Finding

MAX_MESSAGE_CHARS = 300
MAX_FRAMES = 6
_MAX_SOURCE_CHARS = 200
_FRAME = re.compile(r'^[ |]*File "candidate\.py", line ([0-9]{1,6})\b', re.MULTILINE)


def crash_finding(error: CandidateError, code: str) -> Finding:
    """The finding for a process that ran `code`. Its line is that of the innermost frame in `code`."""
    message = _start(str(error), MAX_MESSAGE_CHARS)
    source = re.split(r"\r\n|\r|\n", code)
    claimed = (int(number) for number in _FRAME.findall(error.traceback))
    lines = [line for line, _ in groupby(claimed) if 0 < line <= len(source)][-MAX_FRAMES:]
    if not lines:
        return Finding(error.fault, message)
    traceback = ["Traceback (the candidate's own lines, innermost last):"]
    for line in lines:
        traceback += [f'  File "candidate.py", line {line}', f"    {_start(source[line - 1], _MAX_SOURCE_CHARS)}"]
    traceback.append(message.partition(":")[0])  # the exception's type
    return Finding(error.fault, message, line=lines[-1], traceback="\n".join(traceback))


def _start(text: str, most_chars: int) -> str:
    text = text.strip()
    return text if len(text) <= most_chars else f"{text[:most_chars]} [...]"
