"""Have the workers of a Dask cluster apply one function to many tables."""

import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import pyarrow as pa
from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from distributed.client import FutureCancelledError

from treb.errors import TrebError
from treb.pipeline.broadcast import Broadcast

CONNECT_SECONDS = 10
MAX_WORKER_WAIT_SECONDS = 120
MAX_PENDING_CELLS = 64_000_000  # a table stays in this process's memory until its result is back


@dataclass
class _BroadcastPlugin(WorkerPlugin):  # type: ignore[misc]
    """The scheduler hands it to every worker once, and to any that joins or restarts later."""

    broadcast: Broadcast


def _run_on_worker(plugin_name: str, table: pa.Table) -> pa.Table:
    plugin: Any = get_worker().plugins[plugin_name]
    return plugin.broadcast.apply(table)


def _connect(address: str) -> Any:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError):
        raise TrebError(
            f"No Dask scheduler answers at {address}. `scheduler` takes its address, as in tcp://HOST:8786."
        ) from None


def _wait_for_worker(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=MAX_WORKER_WAIT_SECONDS)
    except TimeoutError:
        raise TrebError(
            f"The scheduler has had no worker for {MAX_WORKER_WAIT_SECONDS} s. Start one."
        ) from None


def check_cluster(address: str) -> None:
    with _connect(address) as client:
        _wait_for_worker(client)


def map_on_cluster(
    address: str, work: Callable[[pa.Table], pa.Table], tables: Iterable[tuple[Any, pa.Table]]
) -> Generator[tuple[Any, pa.Table], None, None]:
    """Yield each table's tag with its result, in order. A worker's death loses none."""
    plugin_name = f"treb-{uuid4().hex}"
    pending: deque[tuple[Any, Any, int]] = deque()  # each table's tag, future and number of cells

    def next_result() -> tuple[Any, pa.Table]:
        tag, future, _ = pending.popleft()
        while not future.done():
            _wait_for_worker(client)
            with suppress(TimeoutError):
                return tag, future.result(timeout=CONNECT_SECONDS)
        return tag, future.result()

    with _connect(address) as client:
        try:
            client.register_plugin(_BroadcastPlugin(Broadcast(work)), name=plugin_name)
            for tag, table in tables:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    future = client.submit(_run_on_worker, plugin_name, table, pure=False)
                pending.append((tag, future, table.num_rows * table.num_columns))
                threads = sum(client.nthreads().values())
                while len(pending) > 2 * threads or sum(cells for *_, cells in pending) > MAX_PENDING_CELLS:
                    yield next_result()
            while pending:
                yield next_result()
        except KilledWorker:
            raise TrebError("Several workers died on the same rows. Give each more memory.") from None
        except ImportError as error:
            raise TrebError(f"The cluster lacks {error.name}. Install this treb on all of it.") from None
        except (OSError, FutureCancelledError) as error:
            if client.status == "running" and client.scheduler:
                raise
            raise TrebError(f"The scheduler at {address} was lost.") from error
        finally:
            with suppress(Exception):  # the model may hold rows of the table, so it must not stay there
                client.unregister_worker_plugin(plugin_name)
