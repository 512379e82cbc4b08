"""The processes that `torchrun` or `accelerate launch` started for one run."""

import atexit
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from functools import cache, partial
from itertools import groupby
from typing import Any, TypeVar

from posbias.errors import PosbiasError

T = TypeVar("T")
U = TypeVar("U")


class Team:
    """A single process, which is also the first."""

    rank = 0
    size = 1
    _workers: Sequence[int] = ()

    def each(self, work: Callable[[], T]) -> list[T]:
        """Every process's value of `work`, by rank. A refusal in one is raised in all."""
        return [work()]

    def first(self, work: Callable[[], T]) -> T:
        """The first process's value of `work`, which the others do not run."""
        value: Any = self.each(lambda: work() if self.rank == 0 else None)[0]
        return value  # type: ignore[no-any-return]

    def from_first(self, items: Generator[T, None, None]) -> Generator[T, None, None]:
        """Give every process the items as the first one makes them."""
        with closing(items):
            while (item := self.first(lambda: next(items, None))) is not None:
                yield item

    @contextmanager
    def only(self, ranks: Sequence[int]) -> Iterator[None]:
        """Within this, only these processes take jobs, and the others still get their values."""
        before = self._workers
        self._workers = [rank for rank in ranks if not before or rank in before]
        try:
            yield
        finally:
            self._workers = before

    def shared(self, jobs: Sequence[U], work: Callable[[U], T]) -> Generator[tuple[U, T], None, None]:
        """Give every process each job with its value. The processes take one job each in every turn."""

        def share(turn: dict[int, U]) -> Any:
            return work(turn[self.rank]) if self.rank in turn else None

        workers = self._workers or range(self.size)
        for start in range(0, len(jobs), len(workers)):
            turn = dict(zip(workers, jobs[start : start + len(workers)], strict=False))
            values = self.each(partial(share, turn))
            yield from ((job, values[rank]) for rank, job in turn.items())


class _Launched(Team):
    def __init__(self) -> None:
        import torch
        import torch.distributed as distributed

        # Rows travel by gloo, also on GPUs. The others wait while the first one loads or tunes.
        patience = timedelta(hours=6)
        if not distributed.is_initialized():
            # A fit's tensors take NCCL, which refuses processes that share a GPU.
            has_gpu_each = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
            backend = "cpu:gloo,cuda:nccl" if has_gpu_each and distributed.is_nccl_available() else "gloo"
            distributed.init_process_group(backend, timeout=patience)
            atexit.register(distributed.destroy_process_group)
        self._group = distributed.new_group(backend="gloo", timeout=patience)
        atexit.register(self._leave)
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def _leave(self) -> None:
        """End the group's threads, since one that outlives Python aborts the process.

        They end only once nothing holds the group, so the rows cannot take the default one, which FSDP keeps.
        """
        import torch.distributed as distributed

        with suppress(ValueError):  # a training script may have destroyed all groups
            distributed.destroy_process_group(self._group)
        del self._group

    def each(self, work: Callable[[], T]) -> list[T]:
        import torch.distributed as distributed

        outcome: T | PosbiasError
        try:
            outcome = work()
        except PosbiasError as error:
            outcome = error
        outcomes: list[Any] = [None] * self.size
        distributed.all_gather_object(outcomes, outcome, group=self._group)
        for other in outcomes:
            if isinstance(other, PosbiasError):
                raise other
        return outcomes


def aligned_batches(indices: Sequence[int], left: Sequence[int], sizes: Iterable[int]) -> list[list[int]]:
    """Batch those that are `left` as an unbroken run would, so that a resumed or shared one repeats its arithmetic."""
    numbers = (number for number, size in enumerate(sizes) for _ in range(size))
    batch_of = dict(zip(indices, numbers, strict=False))
    return [list(batch) for _, batch in groupby(left, key=lambda index: batch_of[index])]


def is_first_process() -> bool:
    return not _launched() or os.environ["RANK"] == "0"


def _launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and {"RANK", "MASTER_ADDR"} <= os.environ.keys()


@cache
def current_team(joined: bool = False) -> Team:
    """The launcher's processes, unless a training script already uses them, since it may call from one alone.

    `joined` says that all of them are known to be making this call.
    """
    if not _launched():
        return Team()
    import torch.distributed as distributed

    return Team() if distributed.is_initialized() and not joined else _Launched()
