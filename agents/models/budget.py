"""A cap on dollars that counts calls in flight."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class BudgetSpent(Exception):
    """The next call could pass the cap."""


class Budget:
    def __init__(self, cap: float, spent: float) -> None:
        self.cap = cap
        self.spent = spent
        self._reserved: list[float] = []
        self._settled = asyncio.Event()

    @asynccontextmanager
    async def reserve(self, worst_case: float) -> AsyncIterator[None]:
        """Hold a call's greatest possible cost while it runs. The caller adds the real one to `spent`."""
        while self.spent + sum(self._reserved) + worst_case > self.cap:
            if not self._reserved:
                raise BudgetSpent(
                    f"${self.spent:.4f} is spent, and the next call could cost ${worst_case:.4f}: "
                    f"more than the cap of ${self.cap:g} allows."
                )
            self._settled.clear()
            await self._settled.wait()
        self._reserved.append(worst_case)
        try:
            yield
        finally:
            self._reserved.remove(worst_case)
            self._settled.set()
