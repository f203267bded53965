"""What the server and its model say about themselves."""

from importlib.metadata import version as installed_version
from typing import Any

from clickrate.schema import Field
from clickrate.versions.manifest import Manifest
from clickrate_service.engine.engine import Engine
from clickrate_service.engine.routing import live_version, named_version
from clickrate_service.protocols.json_bodies import SCORES_SCHEMA, Description, object_schema
from clickrate_service.protocols.open_inference.messages import OUTPUT
from clickrate_service.settings import Settings


def server_metadata() -> dict[str, Any]:
    return {"name": "clickrate", "version": installed_version("clickrate"), "extensions": ["binary_tensor_data"]}


def model_metadata(engine: Engine, name: str, version_name: str | None) -> dict[str, Any]:
    engine.check_model_name(name)
    serving = engine.watcher.serving
    fields = (named_version(serving, version_name) if version_name else live_version(serving)).scorer.schema.fields
    return {
        "name": name,
        "versions": [each.name for each in serving.versions],
        "platform": "clickrate",
        "inputs": [
            {"name": field.name, "datatype": field.traits.tensor_datatype, "shape": [-1, *filter(None, [field.length])]}
            for field in fields
        ],
        "outputs": [{"name": OUTPUT, "datatype": "FP32", "shape": [-1]}],
    }


def describe_infer(manifest: Manifest | None, _: Settings) -> Description:
    fields = manifest.fields.fields if manifest else ()
    tensor = object_schema(
        ["name", "shape", "datatype"],
        name={"type": "string"} | ({"enum": [field.name for field in fields]} if fields else {}),
        shape={"type": "array", "items": {"type": "integer", "minimum": 0}, "minItems": 1, "maxItems": 2},
        datatype={"enum": ["BYTES", "FP64", "FP32", "INT64", "INT32", "BOOL"]},
        data={"type": "array"},
    )
    request = object_schema(["inputs"], id={"type": "string"}, inputs={"type": "array", "items": tensor})
    reply = object_schema(
        ["model_name", "outputs"], outputs={"type": "array", "items": object_schema(["name"], data=SCORES_SCHEMA)}
    )
    return Description(
        "Score tensors (Open Inference Protocol)", request, _example(manifest) if manifest else None, reply
    )


def _example(manifest: Manifest) -> dict[str, Any]:
    def tensor(field: Field) -> dict[str, Any]:
        value = manifest.samples[0][field.name]
        data = value if isinstance(value, list) else [value]
        shape = [1, len(data)] if isinstance(value, list) else [1]
        return {"name": field.name, "shape": shape, "datatype": field.traits.tensor_datatype, "data": data}

    return {"inputs": list(map(tensor, manifest.fields.fields))}
