"""clickrate's own protocol: a context and impressions in, a score for each out."""

from contextlib import suppress
from typing import Any

import msgspec

from clickrate.kernels.compiling import Array
from clickrate.requests.refusals import DECODE_ERRORS
from clickrate.versions.manifest import Manifest
from clickrate_service.engine.request import ScoringRequest
from clickrate_service.engine.routing import live_version, version_for_key
from clickrate_service.models.loaded import Serving
from clickrate_service.protocols.json_bodies import (
    ID_SCHEMA,
    REPLY_ID_SCHEMA,
    SCORES_SCHEMA,
    Description,
    encode_json,
    object_schema,
    slow_to_decode,
)
from clickrate_service.settings import Settings


class _Keyed(msgspec.Struct):
    key: str | int | None = None


class _Reply(msgspec.Struct, gc=False, omit_defaults=True):
    model_version: str
    ctr: list[float]
    request_id: str | int | None = None


_decode_key = msgspec.json.Decoder(_Keyed).decode


class PredictRequest(ScoringRequest):
    __slots__ = ()

    def decode(self, serving: Serving, free_later: list[Any] | None = None) -> None:
        body, version = self.body, live_version(serving)
        if len(body) > version.scorer.reader.quick_bytes and slow_to_decode(body):
            self.require_thread()
        if serving.canary:
            key = None
            with suppress(*DECODE_ERRORS):  # the full decoding says what is wrong
                key = _decode_key(body).key
            version = version_for_key(serving, key)
        self.version, self.reader = version, version.scorer.reader
        self.decoded = packed = self.reader.parse(body, free_later)
        self.rows, self.had_unknown_fields = packed.rows, packed.had_unknown_fields
        self.key, self.sent_id = packed.key, packed.request_id

    def reply(self, ctr: Array) -> bytes:
        return encode_json(_Reply(self.version.name, ctr.tolist(), self.request_id))


def example_request(manifest: Manifest) -> dict[str, Any]:
    shared, rows = manifest.fields.names[: manifest.fields.context_fields], manifest.samples[:2]
    context = {"context": {name: rows[0][name] for name in shared}} if shared else {}
    return context | {
        "impressions": [{name: value for name, value in row.items() if name not in shared} for row in rows]
    }


def describe_predict(manifest: Manifest | None, settings: Settings) -> Description:
    fields = manifest.fields.fields if manifest else ()
    row = object_schema([], closed=bool(manifest) and not settings.allow_unknown_fields)
    row["properties"] = {
        field.name: dict(field.traits.json_schema) | {"description": f"{field.kind}: {field.expectation}"}
        for field in fields
    }
    request = object_schema(
        ["impressions"],
        closed=True,
        context=row | {"description": "Fields that all the impressions share. An impression's own value counts first."},
        impressions={"type": "array", "items": row, "maxItems": settings.max_impressions},
        key={"type": ["string", "integer"], "description": "Keeps a user on one side of a canary."},
        request_id=ID_SCHEMA | {"description": "Names the request in /feedback. Made up if left out."},
    )
    reply = object_schema(
        ["model_version", "ctr"], model_version={"type": "string"}, ctr=SCORES_SCHEMA, request_id=REPLY_ID_SCHEMA
    )
    return Description("Score impressions", request, example_request(manifest) if manifest else None, reply)
