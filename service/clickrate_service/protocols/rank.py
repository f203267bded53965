"""POST /rank: a context and columns of candidates in, the best of them out."""

from typing import Any

import msgspec
import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.requests.candidates import Candidates, ranking_body, read_candidates
from clickrate.scoring.ranking import best_first
from clickrate.versions.manifest import Manifest
from clickrate_service.engine.request import ScoringRequest
from clickrate_service.engine.routing import live_version, version_for_key
from clickrate_service.models.loaded import Serving
from clickrate_service.protocols.json_bodies import (
    REPLY_ID_SCHEMA,
    SCORES_SCHEMA,
    Description,
    encode_json,
    object_schema,
    slow_to_decode,
)
from clickrate_service.protocols.predict import describe_predict
from clickrate_service.settings import Settings

_chance = np.random.default_rng()


class _Reply(msgspec.Struct, gc=False, omit_defaults=True):
    model_version: str
    index: list[int]
    ctr: list[float]
    unknown: list[int]
    request_id: str | int | None = None
    shuffled: bool = False


class RankRequest(ScoringRequest):
    __slots__ = ("index", "returned_ctr", "shuffled")
    decoded: Candidates

    def __init__(self, body: bytes, shuffled: bool = False) -> None:
        """`shuffled` makes it a request that explores."""
        super().__init__(body)
        self.shuffled = shuffled

    def decode(self, serving: Serving, free_later: list[Any] | None = None) -> None:
        reader = live_version(serving).scorer.reader
        if len(self.body) > reader.quick_bytes and slow_to_decode(self.body):
            self.require_thread()
        body = ranking_body(self.body, reader)
        self.version = version_for_key(serving, body.key)
        self.reader = self.version.scorer.reader
        self.decoded = read_candidates(body, self.reader)
        self.rows, self.had_unknown_fields = len(self.decoded), self.decoded.had_unknown_fields
        self.key, self.sent_id = body.key, body.request_id

    def reply(self, ctr: Array) -> bytes:
        index = best_first(ctr, self.decoded.bids, self.decoded.top_k)
        self.index = index = _explored(index, len(ctr)) if self.shuffled else index
        self.returned_ctr = ctr = ctr[index]
        return encode_json(
            _Reply(
                self.version.name, index.tolist(), ctr.tolist(), self.unknown.tolist(), self.request_id, self.shuffled
            )
        )


def _explored(best: Array, candidates: int) -> Array:
    """In random order, with the last one's place given to any candidate that would not have been returned."""
    slate = best.copy()
    if len(best) < candidates:
        slate[-1] = _chance.choice(np.delete(np.arange(candidates), best))
    _chance.shuffle(slate)
    return slate


def example_ranking(manifest: Manifest) -> dict[str, Any]:
    """Of a model with tables, the candidates are the keys of the last that is no part of the context."""
    schema, rows = manifest.fields, manifest.samples[:3]
    left_out = {schema.position_column, *schema.filled_columns}
    given = [field for column, field in enumerate(schema.fields) if column not in left_out]
    keys = [use.key for use in schema.tables if any(use.key == each.name and not each.context for each in given)]
    varying = keys[-1:] or [field.name for field in given if not field.context] or [schema.names[-1]]
    return {
        "context": {field.name: rows[0][field.name] for field in given if field.name not in varying},
        "candidates": {name: [row.get(name) for row in rows] for name in varying},
        "bids": [0.8, 1.2, 0.5][: len(rows)],
        "top_k": 2,
    }


def describe_rank(manifest: Manifest | None, settings: Settings) -> Description:
    parts = describe_predict(manifest, settings).request_schema["properties"]
    row = parts.pop("impressions")["items"]

    def each_candidate(value: dict[str, Any]) -> dict[str, Any]:
        return {"type": "array", "items": value, "maxItems": settings.max_impressions}

    columns = {name: each_candidate(value) for name, value in row["properties"].items()}
    request = object_schema(
        ["candidates"],
        closed=True,
        **parts,
        candidates=row
        | {"properties": columns, "minProperties": 1, "description": "Equally long columns of any fields."},
        bids=each_candidate({"type": "number", "minimum": 0}) | {"description": "Ranks by ctr times bid."},
        top_k={"type": "integer", "minimum": 1, "description": "How many to return. All of them if left out."},
    )
    places = {"type": "array", "items": {"type": "integer", "minimum": 0}}
    reply = object_schema(
        ["model_version", "index", "ctr", "unknown"],
        model_version={"type": "string"},
        index=places | {"description": "Into the candidates, best first."},
        ctr=SCORES_SCHEMA | {"description": "Of those."},
        unknown=places | {"description": "The candidates whose key is not in its table."},
        request_id=REPLY_ID_SCHEMA,
        shuffled={"const": True, "description": "Only on the replies that --explore has shuffled."},
    )
    return Description(
        "Rank candidates", request, example_ranking(manifest) if manifest else None, reply, "The best candidates."
    )
