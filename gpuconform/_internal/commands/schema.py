"""Prints docs/report.schema.json, the JSON Schema of report.json."""

import json

import msgspec

from ...model import SCHEMA, Report


def render() -> str:
    definitions = msgspec.json.schema(Report)["$defs"]
    report = definitions.pop("Report")
    report["properties"]["schema"] = {"const": SCHEMA}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "gpuconform report"}
    return json.dumps({**report, **head, "$defs": definitions}, indent=1) + "\n"


if __name__ == "__main__":
    print(render(), end="")
