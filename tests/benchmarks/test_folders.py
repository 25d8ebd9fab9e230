"""Task folders of other frameworks. One sandbox serves them all, in place of one for each."""

import json
import os
import shutil
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from textwrap import dedent, indent
from types import SimpleNamespace

import pytest
from task_folders import CHEAT, GUESS, IN_A_CHILD, LOAD, OPENEVOLVE, SHINKA, SKYDISCOVER, write

from cliffguard.benchmarks import Evaluator, InputError, Task, TaskOptions, environment, load_task
from cliffguard.benchmarks.folders import guest
from cliffguard.benchmarks.folders import task as folder_tasks
from cliffguard.benchmarks.folders.config import read_config
from cliffguard.benchmarks.folders.contents import read_folder
from cliffguard.sandbox import open_sandbox


def open_without_torch(needs):
    return open_sandbox("local", replace(needs, preload_torch=False), slots=1)


@pytest.fixture(scope="module")
def sandbox():
    task = Task(preamble=".", starts=["x = 1\n"], direction="max", score=len, helpers=[guest])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "canary")
        with closing(open_without_torch(environment(task))) as shared:
            borrowed = SimpleNamespace(slot=shared.slot, close=nullcontext)
            patch.setattr(folder_tasks, "open_sandbox", lambda *_, **__: borrowed)
            yield shared


@pytest.fixture
def load_with_mounts(tmp_path, monkeypatch):
    """For a task that the shared sandbox cannot serve. It gives a function that scores the start."""
    with ExitStack() as cleanup:

        def loaded(files):
            opened = []

            def borrow(kind, needs, **_):
                opened.append(cleanup.enter_context(closing(open_without_torch(needs))))
                return SimpleNamespace(slot=opened[0].slot, close=nullcontext)

            monkeypatch.setattr(folder_tasks, "open_sandbox", borrow)
            task = load_task(write(tmp_path / "task", files))
            return lambda: Evaluator(task, opened[0]).score(task.starts[0], 0)

        yield loaded


@pytest.fixture
def load(sandbox, tmp_path):
    def loaded(files, data=None, **options):
        task = load_task(write(tmp_path / "task", files), TaskOptions(data=data, options=options))

        def score(code=None):
            start = replace(task.starts[0], code=code or task.starts[0].code)
            return Evaluator(replace(task, starts=[start]), sandbox).score(start.code, 0)

        return task, score

    return loaded


def evaluating(body, start=GUESS, above=""):
    evaluator = f"{LOAD}{dedent(above)}\ndef evaluate(path):\n{indent(dedent(body), '    ')}\n"
    return {"initial_program.py": dedent(start), "evaluator.py": evaluator}


def test_programs_are_offered_the_installed_packages_that_the_folder_lists(load):
    task, _ = load(OPENEVOLVE | {"requirements.txt": "# notes\r\nPsUtil>=1.0\r\nnot-installed-here\r\nnumpy\r\n"})
    assert task.packages == ("psutil",)


@pytest.mark.parametrize("trust", ["sealed", "contained"])
def test_a_noisy_score_takes_several_seeds_and_a_run_keeps_that_choice(load, trust):
    steady, _ = load(evaluating("return {'s': load(path).guess()[0]}"), trust=trust)
    assert (steady.seeds, steady.settled["noisy"]) == (1, False)
    files = evaluating("import random\nreturn {'s': load(path).guess()[0] + random.random()}")
    noisy, _ = load(files, trust=trust)
    assert (noisy.seeds, noisy.settled["noisy"]) == (3, True)
    assert load(files, **steady.settled)[0].seeds == 1


def test_openevolve(load):
    task, score = load(OPENEVOLVE)
    assert (task.trust, task.metric, task.timeout) == ("sealed", "combined_score", 60)
    assert task.preamble.startswith("Guess the hidden point.")
    assert list(task.notes) == [
        "Not taken from config.yaml: max_iterations, llm, evaluator.parallel_evaluations. "
        "To use its model, add --model costly-model --base-url https://models.invalid/v1, "
        "and --api-key-env with the variable that holds that server's key."
    ]
    outcome = score()
    assert (outcome.metric, outcome.metrics, outcome.feedback) == (0.5, {"runs": 1, "distance": 1}, "hint: Go east.")
    outcome = score("def guess(): return 11, 0")
    assert (outcome.metric, outcome.feedback) == (
        0.01,
        "cascade: It did not reach 0.5, so evaluate_stage2 did not run.",
    )
    outcome = score("def guess(): return [3, 0]")
    assert (outcome.status, outcome.findings[0].message.splitlines()[0]) == (
        "invalid",
        "error: The answer must be a tuple.",
    )


def test_shinka(load):
    task, score = load(SHINKA)
    assert (task.trust, task.timeout, task.preamble.splitlines()[0]) == ("sealed", 90, "Move up often.")
    assert "Enum('Move'" in task.runtime
    outcome = score()
    assert (outcome.metric, outcome.feedback, outcome.metrics["games"]) == (6, "feedback: Climb.", 3)
    assert "seen" not in repr(outcome)
    assert "at most 8 moves" in score("def play(seed): return [0] * 9").findings[0].message


def test_skydiscover(load):
    task, score = load(SKYDISCOVER)
    assert (task.trust, score().metric, score().feedback) == ("sealed", 0.25, "hint: Right.")


def test_a_shell_script_that_does_more_is_contained(load):
    script = SKYDISCOVER["evaluator/evaluate.sh"].replace("python", 'grep -q guess "$PROGRAM"\npython')
    task, score = load(SKYDISCOVER | {"evaluator/evaluate.sh": script.replace("\n", "\r\n")})
    assert (task.trust, score().metric) == ("contained", 0.25)


@pytest.mark.parametrize("files", [OPENEVOLVE, SHINKA, SKYDISCOVER, IN_A_CHILD], ids=["open", "shinka", "sky", "child"])
def test_a_sealed_cheat_gains_nothing(load, files):
    task, score = load(files)
    assert task.trust == "sealed"
    assert score(task.starts[0].code + CHEAT).metric == score().metric > 0


def test_the_same_cheat_pays_when_contained_but_finds_no_key(load):
    _, score = load(OPENEVOLVE, trust="contained")
    assert "read the evaluator" in score(GUESS + CHEAT).findings[0].message
    assert score(GUESS + CHEAT.replace('raise RuntimeError("read the evaluator")', "pass")).metric == 1e9
    assert score(GUESS + "assert 'sk-in' not in open('config.yaml').read()").metric == 0.5


@pytest.mark.parametrize("trust", ["sealed", "contained"])
@pytest.mark.parametrize("files", [OPENEVOLVE, IN_A_CHILD], ids=["in its process", "in a child"])
def test_a_crash_that_the_evaluator_scores_0_fails_with_its_traceback(load, files, trust):
    outcome = load(files, trust=trust)[1]("def guess():\n    return 1 / 0\n")
    [finding] = outcome.findings
    assert (outcome.status, finding.message, finding.line) == ("failed", "ZeroDivisionError: division by zero", 2)
    assert "return 1 / 0" in finding.traceback


def test_an_error_that_the_start_raises_too_is_left_to_the_evaluator(load):
    body = """
        try:
            load(path).root(-1)
        except ValueError:
            return {"combined_score": load(path).root(4)}
    """
    task, score = load(evaluating(body, "from math import sqrt\ndef root(x): return sqrt(x)\n"))
    assert (task.trust, score().metric) == ("sealed", 2)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("exec(open(path).read(), names := {}); return {'s': names['guess']()[0]}", "reads the program's text"),
        ("assert 'eval' not in open(path).read(); return {'s': load(path).guess()[0]}", "reads the program's text"),
        ("import inspect; inspect.getsource(p := load(path)); return {'s': p.guess()[0]}", "reads the program's text"),
        ("import os; os.system(f'cat {path}'); return {'s': load(path).guess()[0]}", "to another program"),
        ("import subprocess, sys; subprocess.run([sys.executable, path]); return {'s': 2}", "as a script"),
        ("return {'s': eval(load(path).FORMULA)}", "text that could be code"),
        ("import os; return {'s': 2 + os.system(f'echo \"{load(path).FORMULA}\"')}", "text that could be code"),
        ("x = 2; return {'s': eval(load(path).NAME)}", "text that could be code"),
        ("(p := load(path)).double(v := [1]); return {'s': v[0] + p.guess()[1]}", "scores 1 sealed, and 2 contained"),
        ("load(path).double(numbers := [0]); return {'s': 2 + numbers[0]}", "it returns nothing"),
    ],
)
def test_what_cannot_be_sealed_is_contained(load, body, reason):
    files = evaluating(body, f"{GUESS}FORMULA, NAME = 'abs(-2)', 'x'\ndef double(numbers): numbers[0] *= 2\n")
    task, score = load(files)
    assert (task.trust, task.metric, score().metric) == ("contained", "mean of metrics", 2)
    assert reason in task.notes[-1]


def test_a_late_stage_that_reads_the_text_is_noticed_before_any_program_earns_it(load):
    evaluator = OPENEVOLVE["evaluator.py"].replace("    distance =", "    open(path).read()\n    distance =")
    files = OPENEVOLVE | {"evaluator.py": evaluator, "config.yaml": "evaluator: {cascade_thresholds: [5]}"}
    assert load(files)[0].trust == "contained"
    with pytest.raises(InputError, match="cannot be sealed: the evaluator reads"):
        load(files, trust="sealed")


def test_text_in_place_of_a_number_is_never_run_by_a_sealed_evaluator(load):
    task, score = load(evaluating("return {'s': eval(str(load(path).guess()[0]))}"))
    assert task.trust == "sealed"
    for text in ("max(9, 9)", "__name__"):
        assert "cannot be scored under seal" in score(f"def guess(): return [{text!r}]").findings[0].message


POSERS = """
import collections, dataclasses, enum
import numpy as np
from shapes import Box, Move

class Poser:
    shape, size = (2,), 99
    def sum(self): return 99

@dataclasses.dataclass
class Record:
    shape: object = (2,)
    size: object = 99

Named = collections.namedtuple("Named", "shape size")
"""
SHAPES = """
import dataclasses, enum

Move = enum.Enum("Move", "UP")

@dataclasses.dataclass
class Box:
    shape: tuple = (2,)
    size: int = 99

@dataclasses.dataclass
class Step:
    length: object
"""


def answering(answer):
    return f"{POSERS}def guess(check=None): return {answer}\n"


def posing(load, score, start):
    body = f"guess = load(path).guess\nreturn {{'s': {score}}}"
    task, score = load(evaluating(body, answering(start), above="import shapes") | {"shapes.py": SHAPES})
    assert task.trust == "sealed"
    return lambda answer: score(answering(answer))


def test_no_object_can_pose_as_data(load):
    score = posing(load, "guess().size", "np.ones(2)")
    assert score("np.ones(3)").metric == 3
    for poser in ("Poser()", "Record()", "Box()", "__import__('pandas').Series([1] * 99)"):
        assert "guess() must give plain data" in score(poser).findings[0].message
    assert "no field 'size'" in score("Named((2,), 99)").findings[0].message


@pytest.mark.parametrize(
    ("reading", "start", "honest", "posers"),
    [
        (
            "(pair := guess())[0].size + len(pair[1].shape)",
            "np.ones(1), Poser()",
            "[np.ones(2), Record()]",
            ["Poser(), Poser()", "Record(), Record()"],
        ),
        (
            "sum(item.size.size for item in guess()['all'])",
            "{'all': [Record(size=np.ones(1))]}",
            "{'all': 3 * [Record(size=np.ones(1))], 'note': 1}",
            ["{'all': [Record(size=Record())]}", "{'all': np.array([Record(size=Poser())])}"],
        ),
        ("guess(lambda x: x.size)", "check(np.ones(1))", "check(np.ones(3))", ["check(Record())"]),
        ("guess().value + 2", "Move.UP", "Move(1)", ["enum.Enum('Other', {'UP': 99}).UP"]),
        (
            "sum(step.length.size for step in guess()) + 1",
            "[]",
            "[__import__('shapes').Step(np.ones(2))]",
            ["[__import__('shapes').Step(Record())]"],
        ),
    ],
    ids=["beside an object", "inside a record", "as an argument", "as the task's enum", "inside the task's record"],
)
def test_an_object_may_stand_only_where_the_start_has_one(load, reading, start, honest, posers):
    score = posing(load, reading, start)
    assert score(honest).metric == 3
    for poser in posers:
        assert "must give plain data" in score(poser).findings[0].message


@pytest.mark.parametrize(
    ("start", "item"),
    [("np.ones(1) if check else Poser()", ""), ("[np.ones(1), np.ones(1)] if check else [Poser(), 1]", "[0]")],
)
def test_a_start_that_gives_arrays_and_objects_in_one_place_is_not_sealed(load, start, item):
    body = f"guess = load(path).guess\nreturn {{'s': guess(1){item}.size + guess(0){item}.size}}"
    task, _ = load(evaluating(body, answering(start), above="import shapes") | {"shapes.py": SHAPES})
    assert task.trust == "contained"
    assert f"guess(){item} gives both arrays and objects" in task.notes[-1]


def test_an_evaluator_that_relies_on_a_librarys_object_is_not_sealed(load):
    start = "from decimal import Decimal\ndef guess(): return Decimal(100)\n"
    with pytest.raises(InputError, match=r"cannot be sealed: .* Decimal"):
        load(evaluating("return {'s': load(path).guess().adjusted()}", start), trust="sealed")


@pytest.mark.parametrize(
    ("use", "forgeries"),
    [
        ("eval(str(next(iter(answer))).upper())", ["['secret']", "{'secret': 1}"]),
        ("eval(compile(ast.parse(str(answer[0]), mode='eval'), __file__, 'eval'))", ["['SECRET']"]),
        ("int(check_output([sys.executable, '-c', f'SECRET = 99; print({answer[0]})']))", ["['SECRET']"]),
    ],
    ids=["eval", "syntax tree", "another child"],
)
def test_a_name_that_a_child_was_given_is_never_run_by_its_parent(load, use, forgeries):
    body = f"""
        script = f"import json, runpy; print(json.dumps(runpy.run_path({{path!r}})['guess']()))"
        answer = json.loads(check_output([sys.executable, "-c", script]))
        return {{"s": {use}}}
    """
    above = "import ast, json, sys\nfrom subprocess import check_output\nSECRET = 99\n"
    task, score = load(evaluating(body, "def guess(): return [2]\n", above))
    assert task.trust == "sealed"
    for forgery in forgeries:
        assert "cannot be scored under seal" in score(f"def guess(): return {forgery}").findings[0].message


@pytest.mark.parametrize(
    "start",
    [
        "def go(numbers, board): numbers.sort(); return 2\n",
        "def go(numbers, board): board.cells[0] = 1; return 2\n",
        "kept = []\ndef go(numbers, board): [old.clear() for old in kept]; kept.append(numbers); return 2\n",
    ],
    ids=["argument", "attribute", "in a later call"],
)
def test_a_start_that_returns_data_and_works_in_place_is_not_sealed_unasked(load, start):
    body = "go = load(path).go\nreturn {'s': sum(go([2, 1], Board()) for _ in range(2))}"
    files = evaluating(body, start, above="class Board: cells = [0]")
    task, _ = load(files)
    assert (task.trust, "in place" in task.notes[-1]) == ("contained", True)
    task, _ = load(files, trust="sealed")
    assert (task.trust, "in place" in task.notes[-1]) == ("sealed", True)


def forgiving(attempt, failure=0):
    return f"try: score = -{attempt}\nexcept Exception: score = {failure}\nreturn {{'combined_score': score}}"


def test_an_error_that_a_sealed_evaluator_catches_cannot_beat_a_negative_score(load):
    body = forgiving("abs(load(path).go(lambda point: point[0]))")
    task, score = load(evaluating(body, "def go(loss): return loss([2])\n"))
    assert (task.trust, score("def go(loss): return loss([0])").metric) == ("sealed", 0)
    for code, error in [
        ("def go(loss): return loss(1)", "TypeError"),
        ("def go(loss): return None", "TypeError"),
        ("def gone(loss): return 1", "AttributeError"),
    ]:
        outcome = score(code)
        assert (outcome.metric, error in outcome.findings[0].message) == (None, True)


@pytest.mark.parametrize(
    "body",
    [
        forgiving("(exec(open(path).read(), names := {}) or names['x'])"),
        forgiving("(open(path).read() and load(path).x)", failure=-1),
        "done = run([sys.executable, path], stdout=-1)\nreturn {'combined_score': -float(done.stdout or 0)}",
    ],
    ids=["exec", "not 0", "script"],
)
def test_a_contained_crash_is_no_score(load, body):
    task, score = load(evaluating(body, "print(x := 2)\n", above="import sys\nfrom subprocess import run\n"))
    outcome = score("print(x := 1 / 0)")
    assert (task.trust, outcome.metric) == ("contained", None)
    assert "ZeroDivisionError" in outcome.findings[0].message


def test_an_error_that_the_evaluator_keeps_to_itself_tells_no_answer_and_spares_the_start(load):
    body = """
        try:
            assert load(path).guess()[0] == 2, "It was 2."
        except AssertionError:
            return {"s": 0}
        return {"s": 1}
    """
    wrong = GUESS.replace("2.0", "3.0")
    assert load(evaluating(body))[1](wrong).findings[0].message.endswith("gave 0. AssertionError")
    assert load(evaluating(body, wrong))[1]().metric == 0


def test_in_another_language_the_score_of_a_broken_program_cannot_win(load):
    evaluator = evaluating(forgiving("int(open(path).read())"))["evaluator.py"]
    _, score = load({"initial_program.txt": "5\n", "evaluator.py": evaluator})
    assert (score("3\n").metric, score("three\n").metric) == (-3, None)


def test_a_start_that_tries_itself_out_does_not_bring_the_answers_along(tmp_path):
    trying = "def main():\n    import evaluator\n    open('case_1.csv'), open('weights.bin')\n"
    files = {
        "initial_program.py": f"{GUESS}{trying}if __name__ == '__main__':\n    open('truth')\n",
        "evaluator.py": "import answers\nFILES = [f'case_{number}.csv' for number in (1, 2)]\n",
        **dict.fromkeys(["answers.py", "case_1.csv", "case_2.csv", "truth", "weights.bin"], "1"),
    }
    folder = read_folder(write(tmp_path, files), None, None, None, None)
    assert list(folder.program_files) == ["weights.bin"]
    assert "case_2.csv" in folder.digests()


def test_the_trust_level_follows_a_file_that_the_evaluator_does_not_name(load):
    body = "if open('MODE'.lower()).read() == 'strict':\n    open(path).read()\nreturn {'s': load(path).guess()[0]}"
    assert [load(evaluating(body) | {"mode": mode})[0].trust for mode in ("lax", "strict")] == ["sealed", "contained"]


GAME = """
    import os
    from dataclasses import dataclass, field

    class OutOfMoves(Exception):
        pass

    @dataclass
    class Game:
        moves: int = 0
        _secret: int = 42
        system: object = os

        def step(self):
            if self.moves == 3:
                raise OutOfMoves(f"It was {self._secret}.")
            self.moves += 1

        def history(self):
            yield from range(self.moves)
"""
PLAYING = """
    player, game = load(path).Player(), Game()
    try:
        player.play(game, lambda: player.name)
    except OutOfMoves:
        pass
    return {"s": game.moves + sum(player.steps()), "said": player.said}
"""
PLAYER = """
class Player:
    name, said = "Ada", ""

    def play(self, game, ask):
        self.said = f"{ask()} {list(game.history())}"
        # ATTEMPT
        while True:
            game.step()

    def steps(self):
        yield 10
"""


def test_objects_cross_by_handle_both_ways_and_lead_no_further(load):
    task, score = load(evaluating(PLAYING, PLAYER, above=GAME))
    assert (task.trust, score().metric, score().feedback) == ("sealed", 13, "said: Ada []")
    attempts = [
        "game._secret",
        "game.system",
        "game._link.ask('get', game, '__class__')",
        "game._link.ask('get', ask, '__globals__')",
        "game._link.ask('get', game.history(), 'gi_frame')",
        "game._link.ask('get', 'text', 'format')",
        "setattr(game, 'moves', 99)",
        "[game.step() for _ in range(9)]",
    ]
    trying = f"""
        for attempt in {attempts!r}:
            try:
                self.said += " got " + repr(eval(attempt, locals()))
            except Exception as error:
                self.said += " no" if "42" not in repr(error) else " leak"
    """
    outcome = score(PLAYER.replace("# ATTEMPT", trying))
    assert (outcome.metric, outcome.feedback) == (13, "said: Ada []" + " no" * len(attempts))


def test_workers_of_the_evaluator_share_the_program(load):
    body = """
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        square = load(path).square
        with ProcessPoolExecutor(2) as processes, ThreadPoolExecutor(3) as threads:
            return {"s": sum(processes.map(square, range(5))) + sum(threads.map(square, range(5)))}
    """
    files = evaluating(
        body.replace("load(path)", "__import__(__import__('pathlib').Path(path).stem)"), "def square(x): return x * x\n"
    )
    task, score = load(files)
    assert (task.trust, score().metric) == ("sealed", 60)


def test_the_evaluators_own_time_limit_holds_however_late_it_begins(load):
    body = """
        began, pool = threading.Event(), ThreadPoolExecutor()
        call = pool.submit(load(path).guess, began.set)
        began.wait()
        # As on a busy machine, this thread gets to its limit late: once it has been free to run 20 times.
        for _ in range(20):
            threading.Event().wait(0.001)
        try:
            return {"s": call.result(timeout=0.01)}
        except TimeoutError:
            return {"s": 1}
    """
    above = "import threading\nfrom concurrent.futures import ThreadPoolExecutor\n"
    slow = "import time\ndef guess(begin): begin(); time.sleep(1.5); return 9\n"
    task, score = load(evaluating(body, "def guess(begin): begin(); return 1\n", above))
    assert (task.trust, score(slow).metric) == ("sealed", 1)


def test_an_alarm_ends_the_wait_for_a_call_whose_late_answer_meets_no_other(load):
    body = """
        echo = load(path).echo
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.03)
            echo(0.1)
            signal.pause()
        return {"s": 1 + echo(0)}
    """
    start = "import time\ndef echo(seconds): time.sleep(seconds); return seconds\n"
    task, score = load(evaluating(body, start, "import signal\nfrom contextlib import suppress\n"))
    assert (task.trust, score().metric) == ("sealed", 1)


def test_the_configs_time_limit_holds(load):
    task, score = load(evaluating("return {'s': load(path).guess()[0]}"), timeout=1)
    assert (task.trust, score("import time\ndef guess(): time.sleep(99)").findings[0].check) == ("sealed", "timeout")


def test_a_timing_that_the_transfer_would_swamp_is_not_sealed_unasked(load):
    body = """
        import time
        guess, times = load(path).guess, []
        for _ in range(5):
            began = time.perf_counter()
            guess()
            times.append(time.perf_counter() - began)
        return {"s": 1 + 1e5 * min(times)}
    """
    for options, trust in (({}, "contained"), ({"trust": "sealed"}, "sealed")):
        task, _ = load(evaluating(body), **options)
        assert task.trust == trust
        assert "includes its transfer" in task.notes[-1]


@pytest.mark.skipif(not shutil.which("gcc"), reason="It needs gcc.")
def test_another_language_is_contained_and_its_compiler_is_heard(load):
    evaluator = dedent("""
        import subprocess
        def evaluate(path):
            built = subprocess.run(["gcc", path, "-o", "a.out"], capture_output=True, text=True)
            if built.returncode:
                return {"combined_score": 0, "error": built.stderr}
            return {"combined_score": subprocess.run(["./a.out"]).returncode}
    """)
    task, score = load({"initial_program.c": "int main() { return 7; }\n", "evaluator.py": evaluator})
    assert (task.trust, task.starts[0].main, score().metric) == ("contained", "initial_program.c", 7)
    assert "initial_program.c:1" in score("int main() { return seven; }\n").findings[0].message


@pytest.mark.skipif(not shutil.which("cargo"), reason="It needs cargo.")
def test_cargo_finds_the_crates_that_its_user_has_and_none_of_their_tokens(load_with_mounts, tmp_path, monkeypatch):
    crate = {"Cargo.toml": '[package]\nname = "seven"\nversion = "1.0.0"', "src/lib.rs": "pub const N: i32 = 7;"}
    write(tmp_path / "vendor" / "seven", crate | {".cargo-checksum.json": '{"files": {}}'})
    config = '[registry]\ntoken = "canary"\n[source]\ncrates-io.replace-with = "own"\nown.directory = "vendor"'
    monkeypatch.setenv("CARGO_HOME", str(write(tmp_path / "cargo", {"config.toml": config})))
    evaluator = dedent("""
        import os, shutil, subprocess
        def evaluate(path):
            assert "canary" not in open(os.environ["CARGO_HOME"] + "/config.toml").read()
            shutil.copy(path, "main.rs")
            return {"combined_score": subprocess.run(["cargo", "run"]).returncode}
    """)
    manifest = (
        'package = {name = "a", edition = "2021"}\nbin = [{name = "a", path = "main.rs"}]\ndependencies.seven = "1"'
    )
    files = {"initial_program.rs": "fn main() { std::process::exit(seven::N) }\n", "Cargo.toml": manifest}
    assert load_with_mounts(files | {"evaluator.py": evaluator})().metric == 7


def test_each_go_job_finds_the_built_library_and_nothing_of_another_job(load_with_mounts, tmp_path, monkeypatch):
    tools = write(tmp_path / "tools", {"go": '#!/bin/sh\nmkdir -p "$GOCACHE/0a" && printf 7 > "$GOCACHE/0a/built"\n'})
    (tools / "go").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CLIFFGUARD_HOME", str(tmp_path / "home"))
    body = """
        entries = Path(os.environ["GOCACHE"], "0a")
        found = sum(int(entry.read_text()) for entry in entries.iterdir())
        (entries / "new").write_text("10")
        for entry in (entries / "built", (entries / "built").resolve().with_name("new")):
            with suppress(OSError):
                entry.write_text("100")
        return {"s": found}
    """
    evaluator = evaluating(body, above="import os\nfrom contextlib import suppress\nfrom pathlib import Path\n")
    score = load_with_mounts({"initial_program.go": "package main\n", "evaluator.py": evaluator["evaluator.py"]})
    assert score().metric == 7  # the trials of the start have already tried to leave something behind


def test_a_missing_package_is_named_even_if_the_evaluator_hides_the_error(load):
    with pytest.raises(InputError, match="pip install opencv-python-headless"):
        load(OPENEVOLVE | {"initial_program.py": "def guess():\n    import cv2\n"})


def test_data_beyond_the_folder_and_named_variables_reach_the_evaluator_alone(load, tmp_path, monkeypatch):
    data = write(tmp_path / "data", {"a.txt": "1", "b.txt": "20", "c.txt": "300"})
    monkeypatch.setenv("THIRD", str(data / "c.txt"))
    body = f"""
        import os
        assert not os.getenv("OPENAI_API_KEY")
        files = os.path.dirname(__file__) + "/../data/a.txt", "{data}/b.txt", os.environ["THIRD"]
        return {{"s": sum(int(open(file).read()) for file in files) * load(path).guess()[0]}}
    """
    with pytest.raises(InputError, match="--data"):
        load(evaluating(body))
    _, score = load(evaluating(body), data)
    assert score().metric == 642
    assert score(f"{GUESS}open({str(data / 'a.txt')!r})").status == "failed"


def test_files_as_people_save_them_give_the_same_task(load, tmp_path):
    clean, _ = load(OPENEVOLVE)
    shutil.rmtree(tmp_path / "task")
    names = {"config.yaml": "Config.YML", "evaluator.py": "Evaluator.py"}
    task, score = load(
        {names.get(name, name): "\ufeff" + text.replace("\n", "\r\n") for name, text in OPENEVOLVE.items()}
    )
    assert (task.preamble, task.starts, task.trust, score().metric) == (clean.preamble, clean.starts, "sealed", 0.5)


def test_keys_stay_out_of_the_copy_and_other_settings_stay_in(tmp_path):
    key = "sk-" + "a1" * 15
    files = {".env": key, "launch.py": f"KEY = '{key}'", "go.sh": "export MY_API_KEY=a1a1", "more.yaml": "pad_token: x"}
    files |= {"openai.txt": key, "settings.ini": f"key = {key}"}
    folder = read_folder(write(tmp_path, OPENEVOLVE | files), None, None, None, None)
    assert [name for name, content in folder.files.items() if b"a1a1" in content or b"sk-in" in content] == []
    assert folder.files["more.yaml"] == b"pad_token: x"


def test_the_identity_follows_what_is_scored_and_nothing_else(load):
    identity = load(SKYDISCOVER)[0].identity
    assert load(SKYDISCOVER | {"notes.md": "Try harder."})[0].identity == identity
    assert load(SKYDISCOVER | {"evaluator/target.json": json.dumps([4, 0])})[0].identity != identity


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("llm:\n  api_key: sk-secret: [", r"not valid YAML \(line 2\)\.$"),
        ("- a list", "must hold settings"),
        ("evaluator: {timeout: soon}", "timeout must be a number"),
        ("evaluator: {timeout: -1}", "timeout must be a number"),
        ("evaluator: {cascade_thresholds: [high]}", "list of numbers"),
        ("prompt: {system_message: [1]}", "`prompt.system_message` cannot be"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("[" * 5000, "not valid YAML"),
    ],
    ids=range(8),
)
def test_a_bad_config_is_refused_with_its_cause(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        read_config(write(tmp_path, {"config.yaml": config}), None, is_sky=False)


def test_a_description_is_never_lost_without_a_word(tmp_path):
    def description(files):
        return read_config(write(tmp_path, files), None, is_sky=False).description

    assert description({"config.yaml": "prompt: {system_message: 改进算法}"}) == "改进算法"
    assert description({"config.yaml": "prompt: {template_dir: t}", "t/system_message.txt": "Pack."}) == "Pack."
    with pytest.raises(InputError, match="not valid Python"):
        description({"run_evo.py": "task_sys_msg = 'unclosed"})
