"""A loaded version: its encoder and its network."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from clickrate.encoding.encoder import Encoder
from clickrate.encoding.position import logits_times
from clickrate.errors import ClickrateError, VersionError, needs_train_extra
from clickrate.footprint import row_bytes
from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.options import SPELLING, Backend, Device, Dialect, Precision, checked
from clickrate.requests.reader import RequestReader
from clickrate.schema import Schema
from clickrate.scoring.network import Network
from clickrate.scoring.runtimes import Runtime, open_network
from clickrate.values.cells import Cells
from clickrate.version_files import EMBEDDINGS, VOCABULARY, map_array
from clickrate.versions.manifest import AGREEMENT, read_manifest
from clickrate.versions.store import Store

_ENCODED_AT_ONCE = 2048
_INT8_AGREEMENT = 0.02  # another CPU may round an activation to the next of its 256 levels


class Model:
    """Everything between raw values and a score, wherever its parts came from."""

    threads = 1
    dialect: Mapping[str, Any] = {}  # what training knew about ambiguous numbers and dates

    def __init__(self, schema: Schema, encoder: Encoder, network: Network, reader: RequestReader | None = None) -> None:
        self.schema, self.encoder, self.network = schema, encoder, network
        self.reader, self._position = reader or RequestReader(schema), schema.position_column

    def predict(self, impressions: Any, context: Mapping[str, Any] | None = None) -> Array:
        """The click probability of each impression, as float64.

        `impressions` is a list of dicts, read as POST /predict reads them, or a pandas, Polars or Arrow table,
        read as `clickrate score` reads a file. `context` holds the fields that they share.
        """
        if isinstance(impressions, list | tuple):
            return sigmoid(self.logits(self.read(impressions, context)))
        return sigmoid(np.concatenate([np.empty(0), *map(self.logits, self.read_table(impressions, context))]))

    def read(self, impressions: Sequence[Mapping[str, Any]], context: Mapping[str, Any] | None = None) -> Cells:
        return self.reader.read(impressions, context)

    def read_table(self, table: Any, context: Mapping[str, Any] | None = None) -> Iterator[Cells]:
        with needs_train_extra("scoring a table"):
            from clickrate.scoring.arrow_tables import table_cells
        return table_cells(self.reader, table, context or {}, Dialect(**self.dialect))

    def logits(self, cells: Cells, tally: Array | None = None) -> Array:
        rows = len(cells.words)
        if rows <= _ENCODED_AT_ONCE:
            return self.in_position(self.network.logits(self.encoder.encode(cells, tally)), cells)
        parts = (cells.take(slice(start, start + _ENCODED_AT_ONCE)) for start in range(0, rows, _ENCODED_AT_ONCE))
        if self.threads == 1 or tally is not None:
            return np.concatenate([self.logits(part, tally) for part in parts])
        with ThreadPoolExecutor(self.threads) as pool:  # the kernels and the runtimes all release the GIL
            return np.concatenate(list(pool.map(self.logits, parts)))

    def in_position(self, logits: Array, cells: Cells) -> Array:
        """From the network's logits to those of the slot that each row names."""
        if self._position is None:
            return logits
        return logits_times(logits, self.encoder.positions.factors_of(cells.words[:, self._position]))


class Scorer(Model):
    """The live version of a MODELS folder, or one version's own folder, checked and warmed up."""

    def __init__(
        self,
        models: str | Path,
        backend: Backend = "onnx",
        device: Device = "auto",
        precision: Precision = "fp32",
        gpu: int = 0,
        threads: int = 1,
        *,
        load_array: Callable[[Path, str], Array] = lambda path, _: map_array(path),
    ) -> None:
        """`threads` share the rows of a large call. `load_array` is given a large array's file and its checksum."""
        self._asked = checked(Runtime, asdict(Runtime(backend, device, precision, gpu)), naming=str)
        self.threads = max(threads, 1)
        self.runtime = self._asked.settled()
        self.folder = Store(Path(models)).live_folder().resolve()
        self.manifest = read_manifest(self.folder)
        self.manifest.verify_files(self.folder)
        self.version, schema = self.manifest.version, self.manifest.fields
        self.dialect = {name: self.manifest.training.options.get(name) for name in SPELLING}
        try:
            checksums = {file.name: file.sha256 for file in self.manifest.files}
            vocabulary, table = (load_array(self.folder / name, checksums[name]) for name in (VOCABULARY, EMBEDDINGS))
            encoder = Encoder.load(self.folder, vocabulary)
            size = row_bytes(len(schema.slots), self.manifest.training.options)
            network = open_network(self.folder, self.manifest.layout, encoder.list_slots, self.runtime, size, table)
            super().__init__(schema, encoder, network, RequestReader(schema, Store(self.folder.parent).columns()))
            self._check_samples()
        except ClickrateError:
            raise
        except Exception as error:  # ONNX Runtime's and torch's own classes share no base
            raise VersionError(f"{self.folder} cannot be loaded: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        """By path: the process that unpickles it maps the same version's files."""
        return Scorer, (self.folder, *asdict(self._asked).values(), self.threads)

    def _check_samples(self) -> None:
        samples, int8 = self.manifest.samples, self.runtime.precision == "int8" and self.manifest.int8
        expected, bound = (int8.sample_logits, _INT8_AGREEMENT) if int8 else (self.manifest.sample_logits, AGREEMENT)
        mixed = self.network.logits(self.encoder.encode(self.read(samples)))
        ranking = self.encoder.encode(self.read([{}, {}], samples[0]))
        ranked = replace(self.network, always_fold=True).logits(ranking)
        error = abs(np.concatenate([mixed - expected, ranked - expected[0]])).max()
        if not error <= bound:
            raise VersionError(
                f"{self.folder} does not give the scores that it was published with: a logit is off by {error:.2g}"
            )
        sigmoid(mixed)  # compiles its kernel ahead of traffic
