"""Answers the requests that arrive during one search together in the next."""

import asyncio
from collections.abc import Callable, Hashable, Sequence


class Batcher[Key: Hashable, Item, Result]:
    """Calls `run_batch(key, items)` in a thread, one call at a time, with all waiting items that share a key."""

    def __init__(self, run_batch: Callable[[Key, list[Item]], Sequence[Result]]) -> None:
        self._run_batch = run_batch
        self._waiting: dict[Key, list[tuple[Item, asyncio.Future[Result]]]] = {}
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, key: Key, item: Item) -> Result:
        """Returns the result of `item`, or raises what its batch raised."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key, []).append((item, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._run_waiting())
        return await future

    async def _run_waiting(self) -> None:
        while self._waiting:
            key = next(iter(self._waiting))
            items, futures = zip(*self._waiting.pop(key), strict=True)
            batch = asyncio.create_task(asyncio.to_thread(self._run_batch, key, list(items)))
            await asyncio.wait([batch])
            for index, future in enumerate(futures):
                if future.cancelled():
                    continue
                if error := batch.exception():
                    future.set_exception(error)
                else:
                    future.set_result(batch.result()[index])
