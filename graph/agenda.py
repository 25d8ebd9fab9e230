"""Whether a launch takes another node: what is unfinished, what the user added, and the limits on proposals."""

import time
from collections.abc import Callable, Iterator

from ..knowledge import Ending, Ledger
from .progress import Progress
from .settings import Settings


class Agenda(Iterator[bool]):
    """Gives a turn for each node, and says whether that node is begun already. Once empty, it may fill again."""

    def __init__(
        self, ledger: Ledger, progress: Progress, settings: Settings, began: float, offer: Callable[[int], None]
    ) -> None:
        """`offer` hands the graph a node that the user added."""
        self._ledger, self._progress, self._settings, self._began, self._offer = (
            ledger,
            progress,
            settings,
            began,
            offer,
        )
        entries = ledger.standings.entries
        self._seen = len(entries)
        self._begun = sum(entry.status == "pending" and not entry.is_start for entry in entries)
        self._proposals = progress.total - len(entries)  # still to be made

    def __next__(self) -> bool:
        if not self.has_turns():
            raise StopIteration
        if self._begun:
            self._begun -= 1
            return True
        self._proposals -= 1
        return False

    def has_turns(self) -> bool:
        self._ledger.notice_others()
        entries = self._ledger.standings.entries
        for id in [entry.id for entry in entries[self._seen :] if entry.is_added]:
            self._offer(id)
            self._begun += 1
            self._progress.total += 1
        self._seen = len(entries)
        return self._begun > 0 or (self._proposals > 0 and self._limit() is None)

    def ending(self, out_of_money: bool) -> Ending:
        limit = self._limit()
        if limit and (limit.reason == "target" or self._proposals):
            return limit
        if out_of_money:
            return Ending(reason="cost", message=f"The run ended at its cap of ${self._settings.max_cost:g}.")
        if self._settings.target is not None or (self._settings.max_time and not limit):
            other = "--max-time" if self._settings.target is None else "--target"
            message = f"The run used up its nodes before it reached its {other}. To go on, resume with more --nodes."
            return Ending(reason="nodes", message=message)
        return Ending.of_all_nodes()

    def _limit(self) -> Ending | None:
        target, seconds, standings = self._settings.target, self._settings.max_time, self._ledger.standings
        leader = None if target is None else next(standings.contenders(), None)
        if target is not None and leader and standings.order(leader) <= standings.rules.loss(target):
            message = f"The run ended since node {leader.id} reached the target of {target:.10g} on the search's seeds."
            return Ending(reason="target", message=message)
        if seconds is not None and time.time() - self._began >= seconds:
            return Ending(reason="time", message=f"The run ended at its time limit of {seconds:,g} s.")
        return None
