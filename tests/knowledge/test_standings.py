import math
from statistics import median

from hypothesis import given, settings
from hypothesis import strategies as st

from cliffguard.benchmarks import Finding
from cliffguard.knowledge import Decision, NodeSummary, Rules, Standings, Threshold

THRESHOLDS = [
    Threshold(reviewer="correctness", score=4, for_soundness=True),
    Threshold(reviewer="originality", score=4, for_starts=False),
]
RULES = Rules(direction="min", population=3, thresholds=THRESHOLDS)


def entry(id, metric=None, status="scored", correctness=5, originality=5, operator="proposer", **fields):
    marks = {"correctness": correctness, "originality": originality}
    return NodeSummary(id=id, operator=operator, status=status, metric=metric, marks=marks, **fields)


def winners(standings):
    return [item.id for item in standings.entries if item.winner]


@st.composite
def runs(draw):
    statuses = st.sampled_from(["scored", "scored", "scored", "raced_out", "invalid", "failed", "held", "duplicate"])
    marks = st.sampled_from([None, 3, 4, 5, 5])
    rows = draw(st.lists(st.tuples(statuses, st.integers(-5, 5), marks, marks), max_size=14))
    entries = [
        entry(id, metric if status in ("scored", "held") else None, status, *reviews, "proposer" if id else "start")
        for id, (status, metric, *reviews) in enumerate(rows)
    ]
    return entries, draw(st.permutations(entries)), draw(st.sampled_from(["min", "max"]))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(runs())
def test_winners_follow_the_rule_in_whatever_order_nodes_finish(run):
    entries, finishing, direction = run
    sign, expected, losses = 1 if direction == "min" else -1, [], []
    for item in entries:
        reviewed = (item.marks["correctness"] or 0) >= 4 and (item.id == 0 or (item.marks["originality"] or 0) >= 4)
        if item.status == "scored" and reviewed and (not losses or sign * item.metric < median(losses[-3:])):
            expected.append(item.id)
        if item.status in ("scored", "raced_out") and (item.marks["correctness"] or 0) >= 4:
            losses.append(math.inf if item.metric is None else sign * item.metric)

    pending = [NodeSummary(id=item.id, operator=item.operator) for item in entries]
    standings = Standings(RULES.model_copy(update={"direction": direction}), pending)
    for item in finishing:
        standings.put(item)
    assert winners(standings) == expected
    assert [item.id for item in standings.winners()] == sorted(expected, key=lambda id: sign * entries[id].metric)


def decided(*decisions):
    entries = [entry(0, 5.0), entry(1, 1.0, "held"), entry(2, 4.0, parents=[1]), entry(3, 3.0, parents=[2])]
    made = [Decision(node=1, action=action, findings=findings, at=0) for action, findings in decisions]
    return Standings(RULES, entries, made)


def test_decisions_change_the_winners():
    assert winners(decided()) == [0, 2, 3]
    assert winners(decided(("approve", []))) == [0, 1, 3]
    revoked = decided(("approve", []), ("revoke", []))
    assert winners(revoked) == [0, 2, 3]
    assert [item.descended_from_revoked for item in revoked.entries] == [False, False, True, True]
    assert decided(("revoke", []), ("restore", [])).entries[1].status == "held"
    assert decided(("approve", []), ("revoke", []), ("restore", [])).entries[1].winner
    assert decided(("revoke", [Finding("leak", "It leaks.")]), ("approve", [])).entries[1].status == "revoked"


def test_a_line_gets_two_repairs():
    standings = Standings(RULES, [entry(0, status="invalid")])
    assert standings.repairable == {0: 0}
    standings.put(entry(1, status="pending", parents=[0], repairs=1))
    assert standings.repairable == {}
    standings.put(entry(1, status="duplicate", parents=[0], repairs=1))
    assert standings.repairable == {0: 1}
    standings.put(entry(2, status="failed", parents=[0], repairs=2))
    assert standings.repairable == {}


def test_a_low_review_asks_for_a_repair_and_an_unreadable_one_does_not():
    standings = Standings(RULES, [entry(0, 1.0, correctness=3), entry(1, 1.0, correctness=None)])
    assert standings.repairable == {0: 0}
    assert not list(standings.ranked())
