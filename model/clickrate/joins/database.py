"""A DuckDB database for one join: bounded in memory, spilling to the scratch folder, and downloading nothing."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from clickrate.errors import DataError
from clickrate.hardware import allowed_cpus, allowed_memory

Database = duckdb.DuckDBPyConnection
_FEWEST_BYTES, _MOST_BYTES, _BYTES_A_THREAD = 2**27, 2**30, 2**28


@contextmanager
def database(scratch: Path | None) -> Iterator[Database]:
    memory = min(max(allowed_memory() // 8, _FEWEST_BYTES), _MOST_BYTES)  # it reserves about twice what it uses
    try:
        spill = tempfile.TemporaryDirectory(prefix="clickrate-join-", dir=scratch)
    except OSError as error:
        raise no_room(scratch, error.strerror) from None
    settings: dict[str, Any] = {
        "memory_limit": f"{memory}B",
        "threads": max(1, min(allowed_cpus(), memory // _BYTES_A_THREAD)),
        "temp_directory": spill.name,
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    with spill, duckdb.connect(config=settings) as connection:
        connection.execute("set enable_progress_bar = false")
        try:
            yield connection
        except duckdb.OutOfMemoryException as error:  # which it also raises when it cannot spill
            why = str(error).partition("\n")[0]
            raise DataError(f"the join needs more memory, or more room in --scratch: {why}") from None
        except duckdb.IOException as error:
            raise no_room(scratch, str(error).partition("\n")[0]) from None


def no_room(scratch: Path | None, why: str | None) -> DataError:
    return DataError(
        f"the join cannot keep its scratch files in {scratch or tempfile.gettempdir()}: {why}. "
        "Choose another folder with --scratch or TMPDIR"
    )


def append(db: Database, table: str, columns: Mapping[str, Any]) -> None:
    """The first rows make the table, and give its types."""
    db.register("arriving", pa.table(dict(columns)))
    db.execute(f"create table if not exists {table} as from arriving limit 0; insert into {table} from arriving")
    db.unregister("arriving")


def one_row(db: Database, query: str) -> tuple[Any, ...]:
    return db.execute(query).fetchall()[0]


def record_batches(db: Database, query: str) -> Iterator[pa.RecordBatch]:
    yield from db.sql(query).to_arrow_reader(2**16)
