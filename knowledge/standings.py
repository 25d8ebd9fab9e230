"""Who is sound, who wins and who is best: a pure function of the nodes, the decisions and the confirmations."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from operator import le
from statistics import median

from ..benchmarks import Recipe
from .node import NodeSummary
from .records import Comparison, Confirmation, Decision, Rules, Threshold
from .rulings import Ruling, ruling

REPAIRS_PER_LINE = 2
_MEASURED = ("scored", "raced_out")


class Standings:
    """Holds every entry, with its `status` and its derived fields up to date."""

    def __init__(
        self,
        rules: Rules,
        entries: Iterable[NodeSummary] = (),
        decisions: Iterable[Decision] = (),
        looks: Iterable[Confirmation] = (),
    ) -> None:
        self.rules = rules
        self.entries: list[NodeSummary] = []  # an entry's id is its index
        self.repairable: dict[int, int] = {}  # faulty nodes awaiting a repair, and the tries that their line has had
        self._by_recipe: dict[frozenset[tuple[str, str]], int] = {}
        self.decisions: dict[int, list[Decision]] = defaultdict(list)
        self.looks = list(looks)
        results = [item for look in self.looks for item in look.comparisons]
        self._failing = {item.node for item in results if item.verdict == "failed" and not item.revoked}
        self._ranked: list[tuple[float, int]] = []  # sound and fully scored, best first
        self._hopeful: list[tuple[float, int]] = []  # those, and the ones whose review was put off
        self._sound: list[int] = []
        self.children: dict[int, set[int]] = defaultdict(set)
        for decision in decisions:
            self.decisions[decision.node].append(decision)
        for entry in entries:
            self.put(entry)

    def put(self, entry: NodeSummary) -> None:
        """Add the next node, or replace one. Only later nodes can be affected."""
        was_sound = entry.id < len(self.entries) and self.entries[entry.id].sound
        if was_sound:
            self._sound.remove(entry.id)
            self._ranked = [place for place in self._ranked if place[1] != entry.id]
        if was_sound or (entry.id < len(self.entries) and self.entries[entry.id].review_deferred):
            self._hopeful = [place for place in self._hopeful if place[1] != entry.id]
        self.entries[entry.id : entry.id + 1] = [entry]
        for parent in entry.parents:
            self.children[parent].add(entry.id)
        entry.descended_from_revoked = any(
            parent.status == "revoked" or parent.descended_from_revoked for parent in self.parents(entry)
        )
        self._decide(entry)
        self._weigh_reviews(entry)
        if entry.recipe:
            self._by_recipe.setdefault(frozenset(entry.recipe.items()), entry.id)
        self._track_repairs(entry)
        if entry.sound:
            insort(self._sound, entry.id)
            if entry.metric is not None:
                insort(self._ranked, (self.order(entry), entry.id))
        if (entry.sound or entry.review_deferred) and entry.metric is not None:
            insort(self._hopeful, (self.order(entry), entry.id))
        if entry.sound or was_sound:
            for later in self.entries[entry.id :]:
                later.winner = later.sound and not self.unmet_thresholds(later) and self._beats_median(later)

    def with_recipe(self, recipe: Recipe) -> int | None:
        """The first node that is this combination of atoms."""
        return self._by_recipe.get(frozenset(recipe.items()))

    def parents(self, entry: NodeSummary) -> list[NodeSummary]:
        return [self.entries[id] for id in entry.parents]

    def ancestors(self, id: int) -> list[NodeSummary]:
        """Latest first."""
        family = set(self.entries[id].parents)
        for entry in reversed(self.entries[:id]):
            if entry.id in family:
                family.update(entry.parents)
        return [self.entries[member] for member in sorted(family, reverse=True)]

    def descendants(self, id: int) -> list[NodeSummary]:
        family = {id}
        for entry in self.entries[id + 1 :]:
            if family.intersection(entry.parents):
                family.add(entry.id)
        return [self.entries[member] for member in sorted(family - {id})]

    def ranked(self) -> Iterator[NodeSummary]:
        """Sound, fully scored nodes, best first."""
        return (self.entries[id] for _, id in self._ranked)

    def front(self) -> list[NodeSummary]:
        """The contenders that no other beats or equals in every metric that has a direction, best metric first."""
        measured = (entry for entry in self.contenders() if entry.metrics.keys() >= self.rules.directions.keys())
        front: list[tuple[tuple[float, ...], int]] = []
        # In this order, a node can only be beaten by one before it.
        for losses, id in sorted((self.rules.losses(entry.metric or 0, entry.metrics), entry.id) for entry in measured):
            if not any(all(map(le, other, losses)) for other, _ in reversed(front)):
                front.append((losses, id))
        return [self.entries[id] for _, id in front]

    def winners(self, top: int | None = None) -> list[NodeSummary]:
        return list(islice((entry for entry in self.ranked() if entry.winner), top))

    def order(self, entry: NodeSummary) -> float:
        """A key that sorts better nodes first, and those without a full measurement last."""
        return math.inf if entry.metric is None else self.rules.loss(entry.metric)

    def starts(self) -> list[NodeSummary]:
        return list(takewhile(lambda entry: entry.is_start, self.entries))

    def total(self, proposals: int) -> int:
        """How many nodes a run of that many proposals has in the end."""
        return max(len(self.entries), proposals + sum(entry.is_start or entry.is_added for entry in self.entries))

    def best_start(self) -> NodeSummary | None:
        """The baseline of confirmation."""
        return next(iter(self.possible_baselines()), None)

    def possible_baselines(self) -> list[NodeSummary]:
        """The sound starting nodes that none of the others has outdone on fresh seeds, best metric first."""
        starts = {entry.id: entry for entry in self.starts() if entry.sound and entry.id not in self._failing}
        outdone = set[int]()
        for look in self.looks:
            if look.outdone and look.baseline in starts:
                outdone = (outdone - {look.baseline}) | set(look.outdone)
        return sorted((entry for id, entry in starts.items() if id not in outdone), key=self.order)

    def best(self) -> NodeSummary | None:
        """The one program to take away: the largest confirmed improvement, or else the first contender."""
        largest, _ = self._largest_gain()
        return next(self.contenders(), None) if largest is None else self.entries[largest]

    def missing_rematch(self) -> tuple[int, int] | None:
        """A node, and the number of a later look on whose seeds it must be measured before `best` is settled."""
        return next(iter(self._largest_gain()[1]), None)

    def _largest_gain(self) -> tuple[int | None, list[tuple[int, int]]]:
        """Gains are compared only on the same seeds. Until a rematch, the only shared ones are the search's."""
        results, holder, missing = self.comparisons(), None, list[tuple[int, int]]()
        if not any(item.verdict == "improvement" for item in results.values()):
            return None, []
        # A perfect program scores the same on every seed, and must not lose to one that is half right.
        gainers = {id for id, item in results.items() if item.is_gain}
        for look in self.confirmations():
            gains = {item.node: item.difference or 0 for item in look.comparisons if item.node in gainers}
            if holder in look.rematches:
                gains = {holder: look.rematches[holder]} | gains
            if not gains:
                continue
            largest = min(gains, key=lambda id: self.rules.loss(gains[id]))
            if holder is not None and holder not in gains:
                missing.append((holder, look.number))
                largest = min(holder, largest, key=lambda id: self.order(self.entries[id]))
            holder = largest
        return holder, missing

    def contenders(self) -> Iterator[NodeSummary]:
        """The ranked nodes that confirmation has not found worse or failing."""
        return self._not_ruled_out(self._ranked)

    def hopefuls(self) -> Iterator[NodeSummary]:
        """The contenders, and among them the fully scored nodes whose review was put off. Best first."""
        return self._not_ruled_out(self._hopeful)

    def may_win(self, entry: NodeSummary) -> bool:
        """Whether a hopeful is a winner, or would be if it passed the reviews that were not yet asked for."""
        failed = any(threshold.reviewer in entry.marks for threshold in self.unmet_thresholds(entry))
        return not failed and self._beats_median(entry)

    def best_winner(self) -> NodeSummary | None:
        best = self.best()
        return best if best and best.winner else next((entry for entry in self.contenders() if entry.winner), None)

    def confirmations(self) -> list[Confirmation]:
        """The looks that still say something: each with its comparisons of sound nodes with today's baseline."""
        baseline, looks = self.best_start(), []
        starts = {entry.id for entry in self.starts() if entry.sound}
        for look in self.looks:
            applies = baseline is not None and look.baseline == baseline.id
            sound = [item for item in look.comparisons if self.entries[item.node].sound and not item.revoked]
            if look.starts is not None and not starts.issubset(look.starts):
                sound = [item for item in sound if not item.is_gain]
            if kept := [item for item in sound if applies or item.verdict == "failed"]:
                looks.append(look.model_copy(update={"comparisons": kept}))
        return looks

    def comparisons(self) -> dict[int, Comparison]:
        return {item.node: item for look in self.confirmations() for item in look.comparisons}

    def unreviewed(self) -> list[NodeSummary]:
        """The fully scored nodes with a needed review that could not be read, best first."""
        return sorted(
            (entry for entry in self.entries if entry.unreviewed and entry.metric is not None), key=self.order
        )

    def awaiting_review(self) -> list[NodeSummary]:
        """The fully scored nodes that only lack a review to be sound: it was put off, or could not be read."""
        scored = (entry for entry in self.entries if entry.status == "scored")
        return [entry for entry in scored if not (entry.sound or entry.unexamined or self.faulted_by_review(entry))]

    def raced_out_in_vain(self) -> list[NodeSummary]:
        """The nodes with no known fault that were raced out against one that is no contender any more."""
        leaders = {None, *(entry.id for entry in self.contenders())}
        raced_out = (e for e in self.entries if e.status == "raced_out" and (e.sound or e.review_deferred))
        return [entry for entry in raced_out if entry.raced_against not in leaders]

    def ruling(self, id: int) -> Ruling:
        return ruling(self.decisions.get(id, ()))

    def unmet_thresholds(self, entry: NodeSummary) -> list[Threshold]:
        """Those that apply to it. A node that was not fully scored is reviewed only for soundness."""
        if entry.is_tasks_own:
            return []
        return [
            threshold
            for threshold in self.rules.thresholds
            if (threshold.for_starts or not entry.is_start)
            and (threshold.for_soundness or entry.metric is not None)
            and not threshold.is_met(entry.marks.get(threshold.reviewer))
        ]

    def _decide(self, entry: NodeSummary) -> None:
        ruled = self.ruling(entry.id)
        if revocation := ruled.revocation:
            entry.status, entry.reason = "revoked", revocation.why
            entry.stopped_by = revocation.findings[0].check if revocation.findings else ""
        elif entry.status == "held" and ruled.approved:
            entry.status, entry.reason = "scored", ""
        entry.unexamined = bool(ruled.doubt) and entry.descended_from_revoked and entry.status in (*_MEASURED, "held")

    def _not_ruled_out(self, places: list[tuple[float, int]]) -> Iterator[NodeSummary]:
        out = self._failing | {id for id, item in self.comparisons().items() if item.verdict == "worse"}
        return (self.entries[id] for _, id in places if id not in out)

    def _weigh_reviews(self, entry: NodeSummary) -> None:
        """A reviewer is missing from `marks` until it was asked. Its mark is None if its reply could not be read."""
        unmet = self.unmet_thresholds(entry) if entry.status in _MEASURED else []
        doubts = [threshold.reviewer for threshold in unmet if threshold.for_soundness]
        stands = entry.status in _MEASURED and not entry.unexamined
        entry.unreviewed = any(entry.marks.get(threshold.reviewer, 0) is None for threshold in unmet)
        entry.sound = stands and not doubts
        entry.review_deferred = stands and bool(doubts) and entry.marks.keys().isdisjoint(doubts)

    def _beats_median(self, entry: NodeSummary) -> bool:
        if entry.metric is None:
            return False
        end = bisect_left(self._sound, entry.id)
        window = self._sound[max(0, end - self.rules.population) : end]
        # Halved, since the median of an even number adds two of them, which could overflow.
        return not window or self.order(entry) / 2 < median(self.order(self.entries[id]) / 2 for id in window)

    def _track_repairs(self, entry: NodeSummary) -> None:
        if entry.repairs:
            self.repairable.pop(entry.parents[0], None)
        if entry.repairs >= REPAIRS_PER_LINE:
            return
        if entry.status == "duplicate" or entry.stopped_by == "reply":
            if entry.repairs:  # the try gave nothing new, so the next starts from the same parent
                self.repairable[entry.parents[0]] = entry.repairs
        elif entry.status in ("invalid", "failed") or (entry.status in _MEASURED and self.faulted_by_review(entry)):
            self.repairable[entry.id] = entry.repairs

    def faulted_by_review(self, entry: NodeSummary) -> bool:
        """An unreadable review is no pass, but it names nothing to repair either."""
        unmet = self.unmet_thresholds(entry)
        return any(item.for_soundness and entry.marks.get(item.reviewer) is not None for item in unmet)
