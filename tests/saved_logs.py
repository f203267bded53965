"""Small logs on disk, and what the readers make of them."""

from clickrate.logs.header import Expected
from clickrate.logs.log import Log, as_written
from clickrate.options import Dialect


def saved(folder, content, name="log.csv"):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def rows_in(*paths, expected=None, **dialect):
    """Every column, read as ids."""
    log = Log.open(paths, Dialect(**dialect), expected or Expected())
    return [row for batch in log.batches(as_written(*log.columns)) for row in batch.table.to_pylist()]
