"""`literature add` and `literature search`."""

from argparse import Namespace

from ...benchmarks import InputError, task_literature
from ...knowledge.literature import Library, Retriever
from ..rendering.terminal import one_line, print_json, say
from .status import BAD_INPUT, DONE


def add(arguments: Namespace) -> int:
    report = Library().add(arguments.paths)
    for path, reason in report.unreadable:
        say(f"Not read: {path}: {reason}", "red", stderr=True)
    removed = f", {report.removed} removed" if report.removed else ""
    say(f"Papers: {report.added} added, {report.updated} updated, {report.unchanged} unchanged{removed}.")
    return BAD_INPUT if report.unreadable else DONE


def search(arguments: Namespace) -> None:
    if not arguments.text.strip() or arguments.top < 1:
        raise InputError("Give a text to search for, and a --top of at least 1.")
    papers = Retriever(task_literature(arguments.task), Library()).search(arguments.text, arguments.top)
    for rank, paper in enumerate(papers, 1):
        if arguments.json:
            print_json(arguments.json_stream, paper.model_dump(include={"id", "title", "year", "url"}))
        else:
            say(one_line(f"{rank}. {paper.title} ({paper.year or 'no year'})", "bold"))
            say(one_line(f"[{paper.id}] {paper.url or ''}", "dim"))
            say(one_line(paper.text, width=400))
    if not papers:
        say("There is no paper to search. Add some with `cliffguard literature add`.", stderr=True)
