"""Have the workers of a Dask cluster apply one function to many tables."""

import warnings
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import uuid4

import pyarrow as pa
from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from distributed.client import FutureCancelledError

from treb.errors import TrebError
from treb.pipeline.workers import Broadcast, reusing_memory

CONNECT_SECONDS, WORKER_SECONDS = 10, 120
MOST_CELLS_UNDER_WAY = 64_000_000  # a table stays in this process's memory until its answer is back

Tag = TypeVar("Tag")
Work = Callable[[pa.Table], pa.Table]


class _Delivery(WorkerPlugin):  # type: ignore[misc]
    """The scheduler hands it to every worker once, and to any that joins or restarts later."""

    def __init__(self, broadcast: Broadcast[Work]) -> None:
        self.broadcast = broadcast


def _run(delivery: str, table: pa.Table) -> pa.Table:
    plugin: Any = get_worker().plugins[delivery]
    with reusing_memory():
        return plugin.broadcast.opened()(table)


class _Job(NamedTuple, Generic[Tag]):
    tag: Tag
    future: Any
    cells: int


class Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address

    def map(
        self, work: Work, jobs: Iterable[tuple[Tag, pa.Table]]
    ) -> Generator[tuple[Tag, pa.Table], None, None]:
        """In order. The scheduler keeps each table until it is answered, so a worker's death loses none."""
        under_way: deque[_Job[Tag]] = deque()
        with self._delivered(work) as delivery:
            for tag, table in jobs:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    future = self._client.submit(_run, delivery, table, pure=False)
                under_way.append(_Job(tag, future, table.num_rows * table.num_columns))
                while self._are_too_many(under_way):
                    yield self._answered(under_way.popleft())
            while under_way:
                yield self._answered(under_way.popleft())

    def wait_for_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise TrebError(
                f"The scheduler at {self._address} has had no worker for {WORKER_SECONDS} s. Start one."
            ) from None

    def _are_too_many(self, jobs: Collection[_Job[Tag]]) -> bool:
        threads = sum(self._client.nthreads().values())
        return len(jobs) > 2 * threads or sum(job.cells for job in jobs) > MOST_CELLS_UNDER_WAY

    def _answered(self, job: _Job[Tag]) -> tuple[Tag, pa.Table]:
        tag, future, _ = job
        try:
            while not future.done():
                self.wait_for_worker()
                with suppress(TimeoutError):
                    return tag, future.result(timeout=CONNECT_SECONDS)
            return tag, future.result()
        except KilledWorker:
            raise TrebError("Several workers died on the same rows. Give each more memory.") from None

    @contextmanager
    def _delivered(self, work: Work) -> Iterator[str]:
        name = f"treb-{uuid4().hex}"
        try:
            self._client.register_plugin(_Delivery(Broadcast.of(work)), name=name)
            yield name
        except ImportError as error:
            raise TrebError(f"The cluster lacks {error.name}. Install this treb on all of it.") from None
        except (OSError, FutureCancelledError) as error:
            if self._client.status == "running" and self._client.scheduler:
                raise
            raise TrebError(f"The scheduler at {self._address} was lost.") from error
        finally:
            with suppress(Exception):  # the model may hold rows of the table, so it does not stay there
                self._client.unregister_worker_plugin(name)


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError):
        raise TrebError(
            f"No Dask scheduler answers at {address}. `scheduler` takes its address, as in tcp://HOST:8786."
        ) from None
    with client:
        cluster = Cluster(client, address)
        cluster.wait_for_worker()
        yield cluster
