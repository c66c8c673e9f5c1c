"""Decodes JSON into structs. A field of the wrong type is treated as absent."""

import contextlib
import json
from functools import cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
lazy from pydantic_core import from_json

Count = Annotated[int, Meta(ge=0, lt=10**12)] | None
Usd = Annotated[float, Meta(ge=0, lt=1e9)] | None


class LenientDecoder[T: Struct]:
    def __init__(self, struct_type: type[T]) -> None:
        self._type, self._decode = struct_type, msgspec.json.Decoder(struct_type).decode

    def decode_json(self, data: bytes) -> T | None:
        """Return None if `data` is not a JSON object."""
        try:
            return self._decode(data)
        except ValueError, RecursionError, msgspec.DecodeError:
            pass
        try:
            # Clients decode with `json`, which also accepts NaN and lone surrogates.
            return _decode_valid_fields(json.loads(data), self._type)
        except ValueError, RecursionError:
            return None

    def decode_truncated_json(self, data: bytes) -> T | None:
        """Decode the complete fields of a truncated JSON object."""
        try:
            fields = from_json(data, allow_partial=True)
        except ValueError:
            return None
        if isinstance(fields, dict) and fields:
            fields.popitem()  # the last field may be truncated: 120 tokens would be decoded as 12
        return _decode_valid_fields(fields, self._type)


def _decode_valid_fields[T: Struct](value: Any, struct_type: type[T]) -> T | None:
    if not isinstance(value, dict):
        return None
    fields: dict[str, Any] = {}
    for name, (field_type, nested_type) in _get_field_types(struct_type).items():
        if (field := value.get(name)) is None:
            continue
        if nested_type and isinstance(field, dict):
            field = _decode_valid_fields(field, nested_type)
        elif nested_type and isinstance(field, list):
            field = [decoded for item in field if (decoded := _decode_valid_fields(item, nested_type))]
        with contextlib.suppress(ValueError, OverflowError, msgspec.ValidationError):
            fields[name] = msgspec.convert(field, field_type, strict=False)
    return struct_type(**fields)


@cache
def _get_field_types(struct_type: type[Struct]) -> dict[str, tuple[Any, type[Struct] | None]]:
    """Return each field's type, and the struct type that it contains."""

    def find_struct(annotation: Any) -> type[Struct] | None:
        if isinstance(annotation, type) and issubclass(annotation, Struct):
            return annotation
        return next(filter(None, map(find_struct, getattr(annotation, "__args__", ()))), None)

    return {
        field.name: (field.type, find_struct(field.type)) for field in msgspec.structs.fields(struct_type)
    }


def get_nested(value: Any, *keys: str) -> Any:
    for key in keys:
        if type(value) is not dict:
            return None
        value = value.get(key)
    return value
