"""Every report that a test produces is held against the shipped schema."""

import functools
import json

import jsonschema

from torchhooks.shipped import shipped_path


@functools.cache
def _validator():
    with open(shipped_path("report-schema")) as file:
        schema = json.load(file)
    jsonschema.Draft202012Validator.check_schema(schema)
    # The shipped schema admits keys of later releases; ours must describe each key that this one writes.
    closed = json.loads(json.dumps(schema))
    closed["additionalProperties"] = closed["$defs"]["finding"]["additionalProperties"] = False
    return jsonschema.Draft202012Validator(closed)


def validated(report):
    _validator().validate(report)
    return report


def validate_output(text):
    """If it is a report."""
    if text.startswith('{\n  "schema"') and '\n  "findings"' in text:
        validated(json.loads(text))
