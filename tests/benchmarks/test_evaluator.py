import math
from contextlib import closing, suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cliffguard.benchmarks import Admission, Evaluator, Finding, Invalid, Score, Task, TaskError
from cliffguard.benchmarks.answers import as_array, is_finite
from cliffguard.benchmarks.evaluator import crash_finding
from cliffguard.benchmarks.inputs import MAX_CODE_BYTES
from cliffguard.benchmarks.secret import user_secret
from cliffguard.sandbox import CandidateError, Environment, open_sandbox

HELPER = "import candidate\ndef twice():\n    return 2 * candidate.f()\n"
WARM = "jobs = []\ndef count():\n    jobs.append(1)\n    return len(jobs)\n"
TASK = Task(preamble="Write f.", starts=["def f():\n    return 1"], direction="min", score=lambda c: c.call("f"))


@pytest.fixture(scope="module")
def evaluator():
    with closing(open_sandbox("local", Environment({"helper": HELPER, "warm": WARM}), slots=1)) as sandbox:
        yield lambda **fields: Evaluator(replace(TASK, **fields), sandbox)


def returning(expression):
    return f"import numpy as np, torch\nnan = float('nan')\ndef f(*args):\n    return {expression}\n"


@pytest.mark.parametrize("value", [-2, -2.0, np.float32(-2), np.array(-2.0), torch.tensor(-2), Score(np.int8(-2))])
def test_any_one_number_is_a_score(evaluator, value):
    outcome = evaluator(score=lambda _: value).score("", 0)
    assert (outcome.status, outcome.metric, type(outcome.metric)) == ("scored", -2, float)


@pytest.mark.parametrize("value", [None, True, np.True_, "1.5", {"combined_score": 1}, np.ones(1), 1j, Score(None)])
def test_anything_else_from_a_scorer_is_its_error(evaluator, value):
    with pytest.raises(TaskError, match="must return one number"):
        evaluator(score=lambda _: value).score("", 0)


@pytest.mark.parametrize("value", [math.nan, -math.inf, torch.tensor(math.nan)])
def test_a_metric_that_is_not_finite_is_invalid(evaluator, value):
    outcome = evaluator(score=lambda _: value, allow_nonfinite=True).score("", 0)
    assert (outcome.status, outcome.metric) == ("invalid", None)


@pytest.mark.parametrize("error", [KeyError("lost"), SystemExit(0)])
def test_a_scorers_error_shows_the_users_traceback(evaluator, error):
    def my_scorer(candidate):
        raise error

    with pytest.raises(TaskError, match=f"(?s)in my_scorer.*{type(error).__name__}") as caught:
        evaluator(score=my_scorer).score("", 0)
    assert "/evaluator.py" not in str(caught.value)


@pytest.mark.parametrize(("answer", "status"), [("1 / 0", "failed"), ("nan", "invalid"), ("[1, 2]", "invalid")])
def test_a_scorer_cannot_turn_a_fault_into_a_score(evaluator, answer, status):
    def ported(candidate):
        try:
            with candidate.fresh() as process:
                return process.array("f", shape=())
        except Exception:
            return 0.0

    assert evaluator(score=ported).score(returning(answer), 0).status == status
    assert evaluator(score=ported).score(returning("3"), 0).metric == 3


@pytest.mark.parametrize(
    "answer",
    ["nan", "{'a': [1, [-float('inf')]]}", "np.float32(nan)", "np.array([nan * 1j])", "torch.tensor([nan]).bfloat16()"],
)
def test_nan_anywhere_in_an_answer_is_invalid_unless_allowed(evaluator, answer):
    def careless(candidate):
        candidate.call("f")
        return 1

    outcome = evaluator(score=careless).score(returning(answer), 0)
    assert (outcome.status, outcome.findings[0].check) == ("invalid", "numerics")
    assert evaluator(score=careless, allow_nonfinite=True).score(returning(answer), 0).metric == 1


def test_nan_through_a_helper_is_invalid_too(evaluator):
    capped = evaluator(score=lambda candidate: min(9, candidate.call("helper:twice")))
    assert capped.score(returning("2"), 0).metric == 4
    assert capped.score(returning("nan"), 0).status == "invalid"


@pytest.mark.parametrize(
    "answer",
    [1.0, [1.0], [[1], [2], [3]], [], None, "123", ["1", "2", "3"], [1, 2, None], [1, 2, [3]], [1, 2, True], {"a": 1},
     [1, 2, 10**400], np.ones(3, bool), np.ones(3, complex), torch.ones(3, 1), torch.ones(3, dtype=torch.bool)],
)  # fmt: skip
def test_an_answer_that_would_broadcast_or_convert_is_refused(answer):
    with pytest.raises(Invalid, match=r"must be real numbers of shape \(3,\)"):
        as_array(answer, (3,))


@pytest.mark.parametrize(
    "answer", [[1, 2.0], np.array([1, 2], np.uint8), torch.tensor([1, 2]).bfloat16(), [torch.tensor(1), np.float32(2)]]
)
def test_numbers_in_any_container_become_float64(answer):
    array = as_array(answer, (None,))
    assert (array.tolist(), array.dtype) == ([1, 2], np.float64)


def test_integers_can_be_required():
    assert as_array([[1, 2]], (1, None), dtype=int).dtype == np.int64
    for answer in ([1.5], np.array([2**63], np.uint64)):
        with pytest.raises(Invalid, match="integers"):
            as_array(answer, (1,), dtype=int)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("k"), inner),
    )
)
def test_any_plain_answer_is_an_array_of_the_shape_or_invalid(answer):
    try:
        array = as_array(answer, (None,))
    except Invalid:
        return
    assert array.shape == (len(answer),)
    assert is_finite(answer) == np.isfinite(array).all()


@pytest.mark.parametrize("result", [False, True, "too slow", "", 0, [None], [Finding("a", "b", True), False]])
def test_a_probe_that_returns_no_finding_fails_closed(evaluator, result):
    with pytest.raises(TaskError, match="To pass, a probe returns None"):
        evaluator(probes=[lambda _: result]).check("", 0)


def test_probes_run_on_fresh_processes_until_one_fails(evaluator):
    code, calls = "n = []\ndef f():\n    n.append(1)\n    return len(n)", []
    good, bad = Finding("a", "fine", passed=True), Finding("b", "broken")

    def count(candidate):
        calls.append(candidate.call("f"))

    assert evaluator(probes=[count, lambda _: good, count, lambda _: iter([good, bad]), count]).check(code, 0) == [bad]
    assert calls == [1, 1]


@pytest.mark.parametrize(
    ("code", "check", "line"),
    [
        ("x = 1\ndef f(:\n", "syntax", 2),
        ("return 1", "syntax", 1),
        ("x = '\0'", "syntax", None),
        ("x = '\ud800'", "syntax", None),
        ("1" + "+1" * 90_000, "syntax", None),
        ("-" * 90_000 + "1", "syntax", None),
        ("#" + "é" * (MAX_CODE_BYTES // 2), "size", None),
    ],
    ids=["colon", "return", "null", "surrogate", "long-sum", "deep", "large"],
)
def test_code_that_cannot_compile_is_invalid_with_no_probe(evaluator, code, check, line):
    [finding] = evaluator().check(code, 0)
    assert (finding.check, finding.line) == (check, line)
    assert evaluator().score(code, 0).status == "invalid"


def test_checking_runs_nothing_here(evaluator, tmp_path):
    assert evaluator().check(f"\ufeffopen({str(tmp_path / 'ran')!r}, 'w')\r\n", 0) == []
    assert not list(tmp_path.iterdir())


def test_a_crash_names_the_candidates_innermost_line(evaluator):
    code = "import json\ndef g():\n    return json.loads('{')\ndef f():\n    return g()"
    outcome = evaluator().score(code, 0)
    assert (outcome.status, outcome.findings[0].line) == ("failed", 3)
    assert "JSONDecodeError" in outcome.findings[0].traceback


def test_the_timeout_covers_all_calls_together(evaluator):
    def patient(candidate):
        with pytest.raises(CandidateError):
            for _ in range(100):
                candidate.call("f")
        return 1

    outcome = evaluator(score=patient, timeout=0.3).score("import time\ndef f():\n    time.sleep(0.05)", 0)
    assert outcome.findings[0].check == "timeout"


def test_the_generator_depends_on_the_secret_the_seed_and_the_split(evaluator):
    drawing = evaluator(score=lambda candidate: candidate.rng.random())

    def draw(secret, seed, split):
        return Evaluator(drawing.task, drawing.sandbox, secret).score("", seed, split).metric

    keys = list(product(("a", "b", None), (0, 1), ("validation", "test")))
    assert len({draw(*key) for key in keys * 2}) == len(keys)
    assert draw(None, 0, "test") == draw(user_secret(), 0, "test")


def test_fresh_handles_draw_from_the_same_generator(evaluator):
    def shares(candidate):
        with candidate.fresh() as other, other.fresh("") as third:
            return int(third.rng is other.rng is candidate.rng)

    assert evaluator(score=shares).score("", 0).metric == 1


def test_a_resident_process_outlives_its_job_and_never_has_the_candidate(evaluator):
    def asking(function):
        def score(candidate):
            with candidate.resident() as process:
                return process.call(function)

        return evaluator(score=score).score(returning("1"), 0)

    assert [asking("warm:count").metric for _ in range(2)] == [1, 2]
    assert "No module named 'candidate'" in asking("f").findings[0].message
    assert asking("warm:count").metric == 1  # the fault replaced it


def test_one_translation_serves_every_probe_and_is_not_made_if_given(evaluator):
    made, seen = [], []

    def translate(candidate):
        made.append(candidate.rng.random())
        return str(candidate.call("f"))

    def probe(candidate):
        with candidate.fresh("") as other:
            seen.extend([other.translation, candidate.translation])

    def score(candidate):
        return int(candidate.translation) + candidate.rng.random()

    judge = evaluator(translate=translate, probes=[probe, lambda _: None, probe], score=score)
    assert judge.admit(returning("7"), 0) == Admission([], "7")
    assert (len(made), seen) == (1, ["7"] * 4)
    given = judge.score(returning("1 / 0"), 0, translation="7").metric
    assert (len(made), int(given)) == (1, 7)
    assert judge.score(returning("7"), 0).metric == given
    assert evaluator(translate=translate).admit(returning("8"), 0) == Admission([], "8")


def test_a_program_that_cannot_be_translated_is_not_admitted(evaluator):
    def translate(candidate):
        with suppress(CandidateError):
            if candidate.call("f") < 0:
                raise Invalid("It is negative.")
        return "text"

    judge = evaluator(translate=translate)
    assert judge.admit(returning("-1"), 0) == Admission([Finding("rules", "It is negative.")])
    [finding] = judge.check(returning("1 / 0"), 0)
    assert (finding.check, finding.line) == ("exception", 4)


def test_a_translation_that_is_missing_or_no_text_is_the_tasks_error(evaluator):
    with pytest.raises(TaskError, match="must return text"):
        evaluator(translate=lambda _: None).check("", 0)
    with pytest.raises(TaskError, match="the task has no `translate`"):
        evaluator(score=lambda candidate: len(candidate.translation)).score("", 0)


SMUGGLERS = {
    "message": "raise ValueError('x' * 400 + text)",
    "type": "raise type('E' * 400 + text, (Exception,), {})()",
    "cause": "raise ValueError('no') from KeyError(text)",
    "note": "error = ValueError('no'); error.add_note(text); raise error",
    "group": "raise ExceptionGroup('no', [KeyError(text)])",
    "file name": "exec(compile('1 / 0', text, 'exec'))",
    "function name": "g = lambda: 1 / 0; g.__code__ = g.__code__.replace(co_name=text); g()",
    "source line": "linecache.cache['candidate.py'] = (1, None, [text] * 9, 'candidate.py'); 1 / 0",
    "output": "print(text, flush=True); os._exit(1)",
}


@pytest.mark.parametrize("line", SMUGGLERS.values(), ids=SMUGGLERS)
def test_a_crash_cannot_carry_its_input_out(evaluator, line):
    judge = evaluator(score=lambda candidate: candidate.call("f", "PRIVATE"))
    [finding] = judge.score(f"import linecache, os\ndef f(text):\n    {line}\n", 0).findings
    assert "PRIVATE" not in repr(finding)
    assert len(finding.message) < 320
    if finding.check == "exception":
        assert (finding.line, finding.traceback.splitlines()[2].strip()) == (3, line)


def test_forged_frames_are_few_and_lie_in_the_code():
    frames = "".join(f'  File "candidate.py", line {line}, in PRIVATE\n' for line in [1, 2] * 50 + [0, 99])
    finding = crash_finding(CandidateError("exception", "KeyError: 1", frames), "a = 1\nb = 2")
    assert (finding.message, finding.line, finding.traceback.count("File")) == ("KeyError: 1", 2, 6)
    assert finding.traceback.endswith('  File "candidate.py", line 2\n    b = 2\nKeyError')
