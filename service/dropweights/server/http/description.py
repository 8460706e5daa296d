"""The OpenAPI description, made from the types that are sent, and a page that shows it."""

import json
from dataclasses import fields
from functools import cache
from importlib.metadata import version
from typing import Any, get_type_hints

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import Field, create_model
from pydantic.json_schema import models_json_schema

from dropweights.limits import MAX_REQUEST_ID
from dropweights.prediction import Prediction
from dropweights.server.http.messages import JSON, STATUSES, TOO_LARGE, Failure, Query

PREDICT = "/v1/models/{model}:predict"
MODELS = "/v1/models"
PATIENT_ID = "X-Patient-Id"
READY = "/v1/ready"

_SCHEMAS = "#/components/schemas/"
_FAILURES = {
    400: "The image or a parameter cannot be used.",
    401: "The bearer token is missing or not accepted.",
    403: "The request came from a web page, and the server uses no tokens.",
    404: "There is no such model or version.",
    TOO_LARGE: "The image or its answer is past a limit.",
    429: "The server is full. Try again later.",
    500: "The server failed. Its log says where.",
    503: "The server, its backend or the release cannot answer just now.",
    504: "The upload stalled, or no answer came in time.",
}
assert set(STATUSES.values()) <= set(_FAILURES)


@cache
def openapi() -> str:
    return json.dumps(_document())


@cache
def page() -> str:
    """It loads nothing and runs nothing, so it works on a closed network."""
    loader = PackageLoader("dropweights.server.http", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return templates.get_template("page.html.jinja").render(api=_document())


def _document() -> dict[str, Any]:
    file = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": {"file": file}, "required": ["file"]}
    name = {"type": "string", "description": "The model's name.", "examples": ["brain-mri"]}
    parameters = [{"name": "model", "in": "path", "required": True, "schema": name}]
    parameters += [
        {"name": key, "in": "query", "schema": _never_null(schema)}
        for key, schema in Query.model_json_schema()["properties"].items()
    ]
    patient = {
        "type": "string",
        "maxLength": MAX_REQUEST_ID,
        "description": "The patient, in place of the DICOM header's. Only a keyed hash is stored.",
    }
    parameters.append({"name": PATIENT_ID, "in": "header", "schema": patient})
    predict = _operation("predict", "Answer for one file.", {"$ref": f"{_SCHEMAS}Answer"}) | {
        "parameters": parameters,
        "requestBody": {
            "required": True,
            "content": {
                "application/octet-stream": {"schema": file},
                "multipart/form-data": {"schema": form},
            },
        },
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "dropweights",
            "version": version("dropweights"),
            "description": "Answers about medical images, with their uncertainty and a decision to "
            "accept or refer. Research software, not a cleared medical device.",
        },
        "paths": {
            PREDICT: {"post": predict},
            MODELS: {"get": _operation("listModels", "List the models and their certificates.")},
            READY: {"get": _operation("ready", "Succeed only while the server can answer.")},
        },
        "security": [{}, {"token": []}],
        "components": {
            "schemas": _schemas(),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(name: str, summary: str, answer: dict[str, Any] | None = None) -> dict[str, Any]:
    def response(description: str, schema: dict[str, Any]) -> dict[str, Any]:
        return {"description": description, "content": {JSON: {"schema": schema}}}

    failure = {"$ref": f"{_SCHEMAS}Failure"}
    responses = {200: response("The answer.", answer or {"type": "object"})}
    responses |= {code: response(text, failure) for code, text in _FAILURES.items()}
    return {"operationId": name, "summary": summary, "responses": responses}


def _schemas() -> dict[str, Any]:
    """`Prediction.json_form`, and what `messages.encode` adds to it."""
    hints = get_type_hints(Prediction, localns={"Prediction": Prediction})
    keys: dict[str, Any] = {
        it.name: (hints[it.name], None if it.default in (None, "") else ...)
        for it in fields(Prediction)
    }
    described = {
        "slices": (list[dict[str, Any]], "A 2D model's answer for each slice of a series."),
        "height": (int, "Of a segmentation's mask."),
        "width": (int, "Of a segmentation's mask."),
        "depth": (int, "Of a series' mask."),
        "areas": (dict[str, int], "The pixels of each class in the mask."),
        "segmentation": (
            dict[str, Any],
            "The proto's Segmentation: `mask` is a PNG of class indices in base64, and each of "
            "`maps` has 16-bit PNG `planes` and the `scale` to multiply them by.",
        ),
    }
    keys |= {key: (kind, Field(None, description=text)) for key, (kind, text) in described.items()}
    answer = create_model("Answer", __doc__=Prediction.__doc__, **keys)
    models = [(answer, "validation"), (Failure, "validation")]
    schemas = models_json_schema(models, ref_template=_SCHEMAS + "{model}")[1]["$defs"]  # type: ignore[arg-type]
    # What the model gave as NaN is sent as null.
    nullable: dict[str, Any] = json.loads(
        json.dumps(schemas).replace('"number"', '["number", "null"]')
    )
    return nullable


def _never_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A URL leaves a parameter out instead."""
    kept = {key: it for key, it in schema.items() if key != "anyOf" and it is not None}
    first: dict[str, Any] = schema.get("anyOf", [{}])[0]
    return first | kept
