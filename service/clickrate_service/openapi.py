"""The OpenAPI description of the scoring routes, made from the loaded model's own fields."""

from typing import Any

from clickrate.versions.manifest import Manifest
from clickrate_service.settings import Settings

_ERRORS = {
    "400": "The body or a header is malformed.",
    "401": "The bearer token is missing or wrong.",
    "404": "No such model or version.",
    "413": "The body is too large, or has too many impressions.",
    "415": "The Content-Encoding is not supported.",
    "422": "A field is unknown, or a value cannot be read. The message names the impression and the field.",
    "503": "No model is loaded yet, or the server is overloaded. Nothing was scored.",
}


def example_request(manifest: Manifest) -> dict[str, Any]:
    shared, rows = manifest.fields.names[: manifest.fields.context_fields], manifest.samples[:2]
    context = {"context": {name: rows[0][name] for name in shared}} if shared else {}
    return context | {
        "impressions": [{name: value for name, value in row.items() if name not in shared} for row in rows]
    }


def _example_inference(manifest: Manifest) -> dict[str, Any]:
    def value(field: Any) -> Any:
        found = manifest.samples[0][field.name]
        return field.separator.join(found) if isinstance(found, list) else found

    return {
        "inputs": [
            {"name": each.name, "shape": [1], "datatype": each.traits.tensor_datatype, "data": [value(each)]}
            for each in manifest.fields.fields
        ]
    }


def _object(required: list[str], closed: bool = False, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": required, "properties": properties, "additionalProperties": not closed}


def _json(schema: dict[str, Any], example: Any = None) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema} | ({"example": example} if example else {})}}


def _operation(summary: str, body: dict[str, Any], reply: dict[str, Any], *path_names: str) -> dict[str, Any]:
    error = _json(_object(["error"], error={"type": "string"}))
    deadline = {
        "name": "X-Deadline-Ms",
        "in": "header",
        "schema": {"type": "number", "minimum": 0},
        "description": "Shortens the deadline.",
    }
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}, "example": "ctr"}
        for name in path_names
    ]
    responses = {"200": {"description": "A click probability for each impression, in order.", **reply}}
    responses |= {status: {"description": text, **error} for status, text in _ERRORS.items()}
    return {
        "post": {
            "summary": summary,
            "parameters": [*in_path, deadline],
            "requestBody": {"required": True, **body},
            "responses": responses,
        }
    }


def scoring_paths(manifest: Manifest | None, settings: Settings) -> dict[str, Any]:
    fields = manifest.fields.fields if manifest else ()
    row = _object([], closed=bool(manifest) and not settings.allow_unknown_fields)
    row["properties"] = {
        field.name: dict(field.traits.json_schema) | {"description": f"{field.kind}: {field.expectation}"}
        for field in fields
    }
    request = _object(
        ["impressions"],
        closed=True,
        context=row | {"description": "Fields that all the impressions share. An impression's own value counts first."},
        impressions={"type": "array", "items": row, "maxItems": settings.max_impressions},
        key={"type": ["string", "integer"], "description": "Keeps a user on one side of a canary."},
    )
    scores = {"type": "array", "items": {"type": "number", "minimum": 0, "maximum": 1}}
    reply = _object(["model_version", "ctr"], model_version={"type": "string"}, ctr=scores)
    tensor = _object(
        ["name", "shape", "datatype"],
        name={"type": "string"} | ({"enum": [field.name for field in fields]} if fields else {}),
        shape={"type": "array", "items": {"type": "integer", "minimum": 0}, "minItems": 1, "maxItems": 2},
        datatype={"enum": ["BYTES", "FP64", "FP32", "INT64", "INT32", "BOOL"]},
        data={"type": "array"},
    )
    inference = _object(["inputs"], id={"type": "string"}, inputs={"type": "array", "items": tensor})
    inference_reply = _object(
        ["model_name", "outputs"], outputs={"type": "array", "items": _object(["name"], data=scores)}
    )
    return {
        "/predict": _operation(
            "Score impressions", _json(request, manifest and example_request(manifest)), _json(reply)
        ),
        "/v2/models/{name}/infer": _operation(
            "Score tensors (Open Inference Protocol)",
            _json(inference, manifest and _example_inference(manifest)),
            _json(inference_reply),
            "name",
        ),
    }
