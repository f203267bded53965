"""Write a trained model as the files of a version."""

import logging
import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np

from clickrate import metrics
from clickrate import version_files as files
from clickrate.encoding.encoder import Encoded
from clickrate.export.graphs import choose_layout
from clickrate.export.int8 import quantized
from clickrate.export.parity import check_parity, torch_logits
from clickrate.export.to_onnx import served_graph, served_modules, write_whole_graph
from clickrate.export.to_torchscript import write_torchscript
from clickrate.first_layer.forward import Embedder
from clickrate.footprint import rows_at_once
from clickrate.kernels.compiling import Array
from clickrate.options import SPELLING
from clickrate.publishing.report import write_report
from clickrate.scoring.model import Model
from clickrate.scoring.network import Network
from clickrate.scoring.runtimes import CPU_ROWS, Runtime, open_network, torch_graph
from clickrate.training.trained_model import TrainedModel
from clickrate.values.cells import Cells
from clickrate.versions.manifest import FileRecord, Int8, Manifest

log = logging.getLogger(__name__)
_GRAPH_FILES = {"general": files.GENERAL_GRAPH, "folded": files.FOLDED_GRAPH}
_CALIBRATION_ROWS = 8192
_INT8_LIMITS = {"auc_loss": 0.0005, "relative_log_loss": 0.002, "relative_mean_ctr": 0.01}


def in_memory(trained: TrainedModel) -> Model:
    """The serving path, run by torch, with nothing exported."""
    model, encoder = trained.model(), trained.state.encoder
    layout = choose_layout(trained.schema, model.pnn)
    embedder = Embedder(model.table.numpy(), model.pnn.embedding.vectors().numpy(), encoder.list_slots, layout.pairs)
    graphs = {name: torch_graph(module) for name, module in served_modules(model, layout).items()}
    max_rows = rows_at_once(model.pnn.row_bytes, 4 * CPU_ROWS)
    network = Network(embedder, layout.context_slots, graphs["general"], graphs.get("folded"), max_rows)
    scoring = Model(trained.schema, encoder, network)
    scoring.dialect = {name: getattr(trained.options, name) for name in SPELLING}
    return scoring


def write_version(trained: TrainedModel, version: str, folder: Path) -> Manifest:
    model, schema, encoder = trained.model(), trained.schema, trained.state.encoder
    layout = choose_layout(schema, model.pnn)
    served = served_modules(model, layout)
    trained.state.save(folder)
    np.save(folder / files.VECTORS, model.pnn.embedding.vectors().numpy())
    graphs = {name: served_graph(module) for name, module in served.items()}
    for name, graph in graphs.items():
        (folder / _GRAPH_FILES[name]).write_bytes(graph.SerializeToString())
    write_whole_graph(model, folder)
    try:
        write_torchscript(model, served, folder)
    except Exception as error:
        if sys.version_info < (3, 14):
            raise
        (folder / files.TORCHSCRIPT).unlink(missing_ok=True)
        log.warning("publishing without TorchScript, which this Python does not support: %s", error)
    check_parity(model, folder, layout, trained.evidence.cells, schema.context_fields)

    opened = partial(open_network, folder, layout, encoder.list_slots, row_bytes=model.pnn.row_bytes)
    fp32 = Model(schema, encoder, opened(Runtime(device="cpu")))
    int8 = int8_refusal = None
    if trained.options.int8:
        (folder / files.INT8_GRAPH).write_bytes(
            quantized(graphs["general"], fp32.network, _calibration_rows(trained)).SerializeToString()
        )
        int8 = _judge_int8(trained, fp32, opened(Runtime(device="cpu", precision="int8")))
        if int8_refusal := _int8_refusal(int8, len(_int8_rows(trained)[1])):
            log.warning("publishing without an int8 graph: %s", int8_refusal)
            (folder / files.INT8_GRAPH).unlink()
            int8 = None
    write_report(trained, model, version, folder / files.REPORT)
    manifest = Manifest(
        version=version,
        created=datetime.now(UTC),
        fields=schema,
        layout=layout,
        training=trained.record,
        int8=int8,
        int8_refusal=int8_refusal,
        samples=trained.examples,
        sample_logits=torch_logits(model, encoder.encode(fp32.read(trained.examples))).tolist(),
        files=[FileRecord.of(path, path.name) for path in sorted(folder.iterdir()) if not path.name.startswith(".")],
    )
    manifest.write(folder)
    return manifest


def _int8_rows(trained: TrainedModel) -> tuple[Cells, Array, Array]:
    """(cells, labels, weights). A turn's validation rows are too few to set ranges by, or to tell a cost from luck."""
    sample, evidence = trained.sample, trained.evidence
    if trained.is_turn:
        return sample.cells, sample.labels, sample.weights
    return evidence.cells, evidence.scored.labels, evidence.scored.weights


def _calibration_rows(trained: TrainedModel) -> Encoded:
    cells = _int8_rows(trained)[0]
    rows = np.random.default_rng(0).permutation(len(cells.words))[:_CALIBRATION_ROWS]
    return trained.state.encoder.encode(cells.take(rows))


def _judge_int8(trained: TrainedModel, fp32: Model, network: Network) -> Int8:
    int8, (cells, labels, weights) = Model(fp32.schema, fp32.encoder, network), _int8_rows(trained)
    exact, rounded = (model.logits(cells) for model in (fp32, int8))
    before, after = (metrics.measure(logits, labels, weights) for logits in (exact, rounded))
    return Int8(
        auc_loss=(before.auc or 0) - (after.auc or 0),
        relative_log_loss=after.log_loss / before.log_loss - 1,
        relative_mean_ctr=abs(after.mean_ctr / before.mean_ctr - 1),
        logit_error_p99=float(np.quantile(abs(rounded - exact), 0.99)),
        logit_error_max=abs(rounded - exact).max(),
        sample_logits=network.logits(int8.encoder.encode(int8.read(trained.examples))).tolist(),
    )


def _int8_refusal(cost: Int8, rows: int) -> str | None:
    for name, limit in _INT8_LIMITS.items():
        if not getattr(cost, name) <= limit:
            return (
                f"int8 costs this model too much: its {name} is {getattr(cost, name):.2g} on {rows:,} validation rows, "
                f"and the limit is {limit}"
            )
    return None
