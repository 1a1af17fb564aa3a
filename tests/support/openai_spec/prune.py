"""Reduce OpenAI's OpenAPI document to the schemas that the tests validate against.

Usage: python prune.py OPENAPI_JSON > schemas.json

The document is OpenAI's (https://github.com/openai/openai-openapi), under the MIT license
included in this directory.
"""

import json
import sys
from pathlib import Path

ROOT_SCHEMA_NAMES = [
    "CreateChatCompletionRequest",
    "CreateChatCompletionResponse",
    "CreateChatCompletionStreamResponse",
    "ErrorResponse",
    "ListModelsResponse",
    "Response",
    "ResponseItemList",
    "ResponseStreamEvent",
]
ANNOTATION_KEYS = {
    "description",
    "title",
    "example",
    "examples",
    "default",
    "deprecated",
    "discriminator",
}


def prune_schema(schema, pending_names):
    """Drop annotations, convert `nullable` to `anyOf`, and add `$ref` names to `pending_names`."""
    if isinstance(schema, list):
        return [prune_schema(item, pending_names) for item in schema]
    if not isinstance(schema, dict):
        return schema
    pruned_schema = {}
    for key, value in schema.items():
        if key == "$ref":
            pending_names.append(value.rpartition("/")[2])
            pruned_schema[key] = f"#/$defs/{pending_names[-1]}"
        elif key == "properties":
            pruned_schema[key] = {
                name: prune_schema(field, pending_names) for name, field in value.items()
            }
        elif key not in ANNOTATION_KEYS and not key.startswith(("x-", "$recursive")):
            pruned_schema[key] = prune_schema(value, pending_names)
    return (
        {"anyOf": [pruned_schema, {"type": "null"}]}
        if pruned_schema.pop("nullable", False)
        else pruned_schema
    )


def main(path):
    schemas = json.loads(Path(path).read_bytes())["components"]["schemas"]
    pruned_schemas, pending_names = {}, list(ROOT_SCHEMA_NAMES)
    while pending_names:
        if (name := pending_names.pop()) not in pruned_schemas:
            pruned_schemas[name] = prune_schema(schemas[name], pending_names)
    lines = (
        f'"{name}":{json.dumps(pruned_schemas[name], separators=(",", ":"))}'
        for name in sorted(pruned_schemas)
    )
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main(sys.argv[1])
