"""The files of a version folder."""

import hashlib
import mmap
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MANIFEST = "manifest.json"
REPORT = "report.html"
ENCODER = "encoder.npz"  # slots, bucket edges, scaling
VOCABULARY = "vocabulary.npy"
COUNTS = "counts.npz"  # to continue training
LEARNED_ROWS = "ledger.npz"  # which rows were learned from, to judge the next version fairly
EMBEDDINGS = "embeddings.npy"  # the fused table: part of the checkpoint, and the weights of model.onnx
VECTORS = "vectors.npy"  # what multiplies each slot's two values
DENSE_WEIGHTS = "checkpoint.npz"  # the rest of the torch state
TORCHSCRIPT = "model.pt"
WHOLE_GRAPH = "model.onnx"  # ids to logits, for use elsewhere; serving runs the three below
GENERAL_GRAPH, FOLDED_GRAPH, INT8_GRAPH = "general.onnx", "folded.onnx", "int8.onnx"


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def map_array(path: Path) -> NDArray[np.generic]:
    """Workers share its pages. Each is touched now, so that no request pays for the fault."""
    array = np.asarray(np.load(path, mmap_mode="r"))
    array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()
    return array
