"""A JSON Schema (draft 7) for each event, made from the structs that read and write the events.

Code generators name a type for each definition, and copy a definition whose `$ref` has keywords
beside it. So no `$ref` here has any.
"""

from typing import Any, get_args

import msgspec
from msgspec import inspect

from allot.cli import descriptions
from scheduler.events import inbound, outbound

Schema = dict[str, Any]

PUBLISHED = {cls.__struct_config__.tag: cls for cls in get_args(outbound.OutboundEvent)}
_UNIONS = {"InboundEvent": inbound.TYPES, "OutboundEvent": PUBLISHED}
_ENVELOPE = outbound.Published.__struct_fields__
_ALWAYS_PUBLISHED = (*_ENVELOPE, "fence")  # Their defaults are never published.
_WHOLE_AS_TEXT = r"^-?(0|[1-9][0-9]*)(\.0+)?([eE]\+?[0-9]+)?$"
_NUMBER_AS_TEXT = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?$"
_JSON_TYPES = {
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
    inspect.NoneType: "null",
}
# The scheduler reads these in other spellings too. See `scheduler.events.shapes`.
_LOOSE_TYPES = {"string": "Text", "integer": "WholeNumber", "number": "Numeric"}
_VALUE_SCHEMAS: dict[str, Schema] = {
    "Text": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
    "WholeNumber": {"anyOf": [{"type": "integer"}, {"type": "string", "pattern": _WHOLE_AS_TEXT}]},
    "Numeric": {"anyOf": [{"type": "number"}, {"type": "string", "pattern": _NUMBER_AS_TEXT}]},
    "Duration": {"anyOf": [{"type": "number"}, {"type": "string"}]},
    "Quantity": {"anyOf": [{"type": "number"}, {"type": "string"}]},
}
_NUMBER_OR_TEXT = (inspect.IntType, inspect.FloatType, inspect.StrType)


def definitions(prefix: str) -> dict[str, Schema]:
    """The schema of every named type. A `$ref` to one is `prefix` and its name."""
    builder = _Builder(prefix)
    for name, types in _UNIONS.items():
        members = [builder.struct(cls) for cls in types.values()]
        description = descriptions.value_types()[name].description
        builder.define(name, description, {"oneOf": members})
    return dict(sorted(builder.definitions.items()))


class _Builder:
    def __init__(self, prefix: str) -> None:
        self.definitions: dict[str, Schema] = {}
        self._prefix = prefix

    def define(self, name: str, description: str, schema: Schema) -> Schema:
        """Adds a definition, and returns a reference to it."""
        self.definitions[name] = {"title": name, "description": description, **schema}
        return {"$ref": self._prefix + name}

    def struct(self, cls: type, *, is_nested: bool = False) -> Schema:
        info = inspect.type_info(cls)
        assert isinstance(info, inspect.StructType)
        name, description, fields = cls.__name__, descriptions.of_struct(cls), info.fields
        if is_nested and issubclass(cls, outbound.Published):
            name += "Body"
            description = f"A `{info.tag}` inside another event, with no `epoch`, `seq` or `time`."
            fields = tuple(each for each in fields if each.name not in _ENVELOPE)
        properties = {each.encode_name: self._field(cls, each) for each in fields}
        required = [each.encode_name for each in fields if _is_required(cls, each)]
        if info.tag_field:
            tag = {"description": "The event's type.", "type": "string", "const": info.tag}
            properties, required = {info.tag_field: tag, **properties}, [info.tag_field, *required]
        schema: Schema = {"type": "object", "properties": properties, "required": required}
        if info.forbid_unknown_fields:
            schema["additionalProperties"] = False
        return self.define(name, description, schema)

    def _field(self, cls: type, field: inspect.Field) -> Schema:
        is_input = issubclass(cls, inbound.Part)
        members = _members(field.type)
        if not is_input and field.default is None:  # It is left out, and is never null.
            members = [each for each in members if not isinstance(each, inspect.NoneType)]
        schema = self._union(members, is_input, descriptions.value_type_of(cls, field.encode_name))
        if "$ref" in schema:
            schema = {"anyOf": [schema]}  # With allOf, a `default` would narrow the generated type.
        description = descriptions.of_field(cls, field.encode_name)
        if isinstance(field.default, str | int) and not _is_required(cls, field):
            default = msgspec.json.encode(field.default).decode()
            sentence = "The default is" if is_input else "It is left out if it is"
            description += f" {sentence} `{default}`."
            schema["default"] = field.default
        return {"description": description, **schema}

    def _union(self, members: list[inspect.Type], is_input: bool, value_type: str | None) -> Schema:
        """Returns the schema of a union. `value_type` names its text or number, at any depth."""
        options, kinds = [], {type(each) for each in members}
        if value_type and (replaced := _replaced_kinds(value_type, kinds)):
            options.append(self._value_type(value_type))
            members = [each for each in members if type(each) not in replaced]
        elif inspect.FloatType in kinds or (is_input and inspect.StrType in kinds):
            # `Text` and a number each include the integers.
            members = [each for each in members if not isinstance(each, inspect.IntType)]
        options += [self._member(each, is_input, value_type) for each in members]
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _member(self, member: inspect.Type, is_input: bool, value_type: str | None) -> Schema:
        def inner(each: inspect.Type) -> Schema:
            return self._union(_members(each), is_input, value_type)

        match member:
            case inspect.StructType():
                return self.struct(member.cls, is_nested=True)
            case inspect.LiteralType():
                return {"type": "string", "enum": list(member.values)}
            case inspect.ListType() | inspect.VarTupleType():
                return {"type": "array", "items": inner(member.item_type)}
            case inspect.TupleType():
                items = [inner(each) for each in member.item_types]
                size = len(items)
                return {"type": "array", "items": items, "minItems": size, "maxItems": size}
            case inspect.DictType(value_type=inspect.StrType()) if is_input:
                text_or_boolean = inspect.UnionType((inspect.StrType(), inspect.BoolType()))
                return {"type": "object", "additionalProperties": inner(text_or_boolean)}
            case inspect.DictType():
                return {"type": "object", "additionalProperties": inner(member.value_type)}
            case inspect.AnyType():
                return {}
        json_type = _JSON_TYPES[type(member)]
        if is_input and json_type in _LOOSE_TYPES:
            return self._value_type(_LOOSE_TYPES[json_type])
        return {"type": json_type}

    def _value_type(self, name: str) -> Schema:
        described = descriptions.value_types()[name]
        schema, description = _VALUE_SCHEMAS.get(name, {"type": "string"}), described.description
        if described.values:
            # In the description, since generators drop the comments of a union's members.
            lines = [f"- `{value}`: {text}" for value, text in described.values.items()]
            description = "\n".join([description, "", *lines])
            if described.is_enum:
                schema = schema | {"enum": list(described.values)}
        return self.define(name, description, schema)


def _replaced_kinds(value_type: str, kinds: set[type]) -> set[type]:
    """Returns the kinds of a union's members that a value type, such as Duration, replaces."""
    if value_type in _VALUE_SCHEMAS:
        return {*_NUMBER_OR_TEXT} if kinds.issuperset(_NUMBER_OR_TEXT) else set()
    return kinds & {inspect.StrType, inspect.LiteralType}


def _members(annotation: inspect.Type) -> list[inspect.Type]:
    if isinstance(annotation, inspect.Metadata):
        return _members(annotation.type)
    return list(annotation.types) if isinstance(annotation, inspect.UnionType) else [annotation]


def _is_required(cls: type, field: inspect.Field) -> bool:
    is_published = issubclass(cls, outbound.Published)
    return field.required or (is_published and field.name in _ALWAYS_PUBLISHED)
