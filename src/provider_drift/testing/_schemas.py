"""Generates a small instance of a JSON Schema, for structured output and required tool calls."""

import math
from typing import Any

_MAX_OPTIONAL_DEPTH = 4
"""Below this depth, arrays are empty and unions are null, so that a recursive schema ends."""
_MAX_DEPTH = 32
_STRINGS_BY_FORMAT = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00Z",
    "duration": "PT1S",
    "email": "stub@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
}


def generate_instance(root: dict[str, Any], text: str) -> Any:
    """Return a value for the schema `root`, with `text` in its strings. A `pattern` is not satisfied."""

    def generate_value(schema: Any, depth: int) -> Any:
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return None
        is_deep = depth > _MAX_OPTIONAL_DEPTH
        if reference := schema.get("$ref"):
            target = root
            for key in reference.split("/")[1:]:
                target = target.get(key, {})
            return generate_value(target, depth + 1)
        if "const" in schema:
            return schema["const"]
        if values := schema.get("enum") or schema.get("examples"):
            return values[0]
        if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            return None if is_deep and {"type": "null"} in options else generate_value(options[0], depth + 1)
        types = schema.get("type") or ("object" if "properties" in schema else "string")
        match types if isinstance(types, str) else "null" if is_deep and "null" in types else types[0]:
            case "object":
                properties = schema.get("properties", {})
                names = schema.get("required", ())
                return {name: generate_value(properties.get(name, {}), depth + 1) for name in names}
            case "array":
                count = min(max(schema.get("minItems", 0), not is_deep), schema.get("maxItems", math.inf))
                items = schema.get("prefixItems") or [schema.get("items", {})] * count
                return [generate_value(item, depth + 1) for item in items]
            case "string":
                padded_text = text.ljust(schema.get("minLength", 0), ".")[: schema.get("maxLength")]
                return _STRINGS_BY_FORMAT.get(schema.get("format", ""), padded_text)
            case "integer" | "number":
                return _generate_number(schema)
            case "boolean":
                return True
        return None

    return generate_value(root, 0)


def _generate_number(schema: dict[str, Any]) -> float:
    """Return the integer in the range that is nearest to 1, or else the middle of the range."""
    lower = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    upper = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    nearest, step = min(max(1, lower), upper), schema.get("multipleOf", 1)
    excluded = (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
    candidates: list[float] = [(math.floor(nearest / step) + offset) * step for offset in (0, 1, -1)]
    valid = (each for each in candidates if lower <= each <= upper and each not in excluded)
    return next(valid, (lower + upper) / 2)
