"""Have the workers of a Dask cluster apply one function to many tables."""

import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from uuid import uuid4

import pyarrow as pa
from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from distributed.client import FutureCancelledError

from treb.errors import TrebError
from treb.pipeline.broadcast import Broadcast

CONNECT_SECONDS = 10
MAX_WORKER_WAIT_SECONDS = 120
MAX_PENDING_CELLS = 64_000_000  # a table stays in this process's memory until its result is back

Work = Callable[[pa.Table], pa.Table]
Tagged = tuple[Any, pa.Table]  # a table, after a tag that comes back with its result


class _BroadcastPlugin(WorkerPlugin):  # type: ignore[misc]
    """The scheduler hands it to every worker once, and to any that joins or restarts later."""

    def __init__(self, broadcast: Broadcast) -> None:
        self.broadcast = broadcast


def _run_on_worker(plugin_name: str, table: pa.Table) -> pa.Table:
    plugin: Any = get_worker().plugins[plugin_name]
    return plugin.broadcast.apply(table)


class _Task(NamedTuple):
    tag: Any
    future: Any
    cells: int


class Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address

    def map(self, work: Work, tables: Iterable[Tagged]) -> Iterator[Tagged]:
        """Yield the results in order. The scheduler keeps each table, so a worker's death loses none."""
        pending: deque[_Task] = deque()
        with self._broadcasting(work) as plugin_name:
            for tag, table in tables:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    future = self._client.submit(_run_on_worker, plugin_name, table, pure=False)
                pending.append(_Task(tag, future, table.num_rows * table.num_columns))
                while self._are_too_many(pending):
                    yield self._wait_for_result(pending.popleft())
            while pending:
                yield self._wait_for_result(pending.popleft())

    def wait_for_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=MAX_WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise TrebError(
                f"The scheduler at {self._address} has had no worker for {MAX_WORKER_WAIT_SECONDS} s. "
                "Start one."
            ) from None

    def _are_too_many(self, tasks: Collection[_Task]) -> bool:
        threads = sum(self._client.nthreads().values())
        return len(tasks) > 2 * threads or sum(task.cells for task in tasks) > MAX_PENDING_CELLS

    def _wait_for_result(self, task: _Task) -> Tagged:
        try:
            while not task.future.done():
                self.wait_for_worker()
                with suppress(TimeoutError):
                    return task.tag, task.future.result(timeout=CONNECT_SECONDS)
            return task.tag, task.future.result()
        except KilledWorker:
            raise TrebError("Several workers died on the same rows. Give each more memory.") from None

    @contextmanager
    def _broadcasting(self, work: Work) -> Iterator[str]:
        """Put `work` on every worker for a while, and yield the name of the plugin that holds it."""
        name = f"treb-{uuid4().hex}"
        try:
            self._client.register_plugin(_BroadcastPlugin(Broadcast.from_function(work)), name=name)
            yield name
        except ImportError as error:
            raise TrebError(f"The cluster lacks {error.name}. Install this treb on all of it.") from None
        except (OSError, FutureCancelledError) as error:
            if self._client.status == "running" and self._client.scheduler:
                raise
            raise TrebError(f"The scheduler at {self._address} was lost.") from error
        finally:
            with suppress(Exception):  # the model may hold rows of the table, so it must not stay there
                self._client.unregister_worker_plugin(name)


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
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
