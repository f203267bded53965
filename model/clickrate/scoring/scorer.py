"""A loaded version: its encoder, its network and its side tables."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from clickrate.encoding.encoder import Encoder
from clickrate.errors import ClickrateError, VersionError
from clickrate.first_layer.parts import FirstLayer
from clickrate.footprint import row_bytes
from clickrate.kernels.sigmoid import sigmoid
from clickrate.options import SPELLING, Backend, Device, Precision, checked
from clickrate.requests.limits import DEFAULT_ITEM_CACHE_MIB, MIB
from clickrate.requests.reader import RequestReader
from clickrate.scoring.model import Model
from clickrate.scoring.ranking import ItemNetworks
from clickrate.scoring.runtimes import Runtime, open_network
from clickrate.scoring.tower import is_plain, read_layers
from clickrate.tables.filling import Filler
from clickrate.tables.folder import LoadArray, TableFolder, verified_array
from clickrate.version_files import EMBEDDINGS, VECTORS, VOCABULARY, map_array
from clickrate.versions.manifest import AGREEMENT, read_manifest
from clickrate.versions.store import Store

_INT8_ERROR = 1.0  # ranking by ids stays in fp32, and publishing holds int8 far closer to that on real rows
_INT8_AGREEMENT = 0.02  # another CPU may round an activation to the next of its 256 levels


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
        item_cache_mib: float = DEFAULT_ITEM_CACHE_MIB,
        load_array: LoadArray | None = None,
    ) -> None:
        """`threads` share the rows of a large call. `load_array` is given a large array's file and its checksum."""
        self._asked = checked(Runtime, asdict(Runtime(backend, device, precision, gpu)), naming=str)
        self.threads, self._item_cache_mib = max(threads, 1), item_cache_mib
        self.runtime = self._asked.settled()
        self.folder = Store(Path(models)).live_folder().resolve()
        self.manifest = read_manifest(self.folder)
        self.manifest.verify_files(self.folder)
        self.version, schema = self.manifest.version, self.manifest.fields
        self.dialect = {name: self.manifest.training.options.get(name) for name in SPELLING}
        try:
            checksums = {file.name: file.sha256 for file in self.manifest.files}
            vocabulary, table = (
                load_array(self.folder / name, checksums[name]) if load_array else map_array(self.folder / name)
                for name in (VOCABULARY, EMBEDDINGS)
            )
            encoder = Encoder.load(self.folder, vocabulary)
            size = row_bytes(len(schema.slots), self.manifest.training.options)
            network = open_network(self.folder, self.manifest.layout, encoder.list_slots, self.runtime, size, table)
            super().__init__(schema, encoder, network, RequestReader(schema, Store(self.folder.parent).columns()))
            self._check_samples()
            self.table_folder = TableFolder(self.folder.parent, load_array or verified_array)
            self.refresh_tables()
            plain = is_plain(self.manifest.training.options, self.manifest.layout.pairs)
            if plain and schema.tables and item_cache_mib and self.runtime.device == "cpu":
                first, *later = read_layers(self.folder)
                layer = FirstLayer(*first, encoder, table, np.load(self.folder / VECTORS))
                self.item_networks = ItemNetworks(schema, layer, later, int(item_cache_mib * MIB))
            self._check_ranking()
        except ClickrateError:
            raise
        except Exception as error:  # ONNX Runtime's and torch's own classes share no base
            raise VersionError(f"{self.folder} cannot be loaded: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        """By path: the process that unpickles it maps the same version's files."""
        reopen = partial(Scorer, item_cache_mib=self._item_cache_mib)
        return reopen, (self.folder, *asdict(self._asked).values(), self.threads)

    def refresh_tables(self) -> bool:
        """Take up the changes that `clickrate table` has made since. Gives whether there were any."""
        if not self.schema.tables:
            return False
        tables = self.table_folder.read([use.key for use in self.schema.tables])
        if self.filler and tables == self.filler.tables:
            return False
        filler = Filler(self.schema, tables)
        filler.fill(self.reader.read([{}]))  # compiles its kernels ahead of traffic
        self.filler = filler
        return True

    def _check_samples(self) -> None:
        samples, int8 = self.manifest.samples, self.runtime.precision == "int8" and self.manifest.int8
        expected, bound = (int8.sample_logits, _INT8_AGREEMENT) if int8 else (self.manifest.sample_logits, AGREEMENT)
        mixed = self.network.logits(self.encoder.encode(self.reader.read(samples)))
        ranking = self.encoder.encode(self.reader.read([{}, {}], samples[0]))
        ranked = replace(self.network, always_fold=True).logits(ranking)
        error = abs(np.concatenate([mixed - expected, ranked - expected[0]])).max()
        if not error <= bound:
            raise VersionError(
                f"{self.folder} does not give the scores that it was published with: a logit is off by {error:.2g}"
            )
        sigmoid(mixed)  # compiles its kernel ahead of traffic

    def _check_ranking(self) -> None:
        """By ids, against the same rows written out. It also compiles the kernels ahead of traffic."""
        samples, names = self.manifest.samples, self.schema.names
        self.rank({names[0]: [None]})
        bound = _INT8_ERROR if self.runtime.precision == "int8" else AGREEMENT
        for items in self.item_networks.items if self.item_networks else ():
            sent = [names[items.key_column], names[max(items.columns)], names[min(items.columns)]]
            context = {name: value for name, value in samples[0].items() if names.index(name) not in items.columns}
            ranked = self.rank({name: [row.get(name) for row in samples] for name in sent}, context)
            ctr = self.predict([{name: row.get(name) for name in sent} for row in samples], context)[ranked.index]
            if not (error := abs(np.log(ranked.ctr / ctr)).max()) <= bound:
                raise VersionError(
                    f"{self.folder} ranks by {sent[0]} with other scores than it predicts: one is off by {error:.2g}"
                )
