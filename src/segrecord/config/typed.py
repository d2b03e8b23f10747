"""Building frozen option classes from plain data, with errors that name the key."""

from __future__ import annotations

import dataclasses
import enum
import math
import reprlib
from collections.abc import Mapping
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from segrecord.core.errors import ConfigError, suggest

T = TypeVar("T")
Key = tuple[Union[str, int], ...]

_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", type(None): "null"}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}  # as YAML 1.1 had them


class BadOption(ConfigError):
    """A wrong value, with its key, so that the loader can add the file and the line."""

    def __init__(self, key: Key, cause: str) -> None:
        super().__init__(f"{'.'.join(map(str, key))}: {cause}" if key else cause)
        self.key = key


def build(cls: type[T], data: Any, key: Key = ()) -> T:
    """An option class from a mapping. Its `__post_init__` may raise ValueError to refuse a value."""
    data = {} if data is None else data
    if not isinstance(data, Mapping):
        raise BadOption(key, f"expected keys with values, as in {{key: value}}, not {reprlib.repr(data)}.")
    fields = {each.name: each for each in option_fields(cls)}
    for name in data:
        if name not in fields:
            raise BadOption((*key, name), f"unknown key '{name}'. {suggest(name, fields)}")
    for name, each in fields.items():
        if name not in data and each.default is each.default_factory is dataclasses.MISSING:
            raise BadOption(key, f"the key '{name}' is required. Add it.")
    hints = get_type_hints(cls)
    values = {name: _convert(hints[name], value, (*key, name)) for name, value in data.items()}
    try:
        return cls(**values)
    except ValueError as error:
        raise BadOption(key, f"{str(error).rstrip('.')}.") from None


def option_fields(options: Any) -> list[dataclasses.Field]:
    """The fields that are config keys: all but those that are left out of comparisons."""
    return [each for each in dataclasses.fields(options) if each.init and each.compare]


def takes_text(cls: Any, key: Key) -> bool:
    """Whether a key of an option class holds a name or a path."""
    for name in key:
        cls = get_type_hints(cls).get(str(name)) if dataclasses.is_dataclass(cls) else None
    return cls in (str, Union[str, None])


def to_plain(value: Any) -> Any:
    """The inverse of `build`."""
    if dataclasses.is_dataclass(value):
        return {each.name: to_plain(getattr(value, each.name)) for each in option_fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return {name: to_plain(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_plain(item) for item in value]
    return value


def at_least(options: object, least: float, *names: str) -> None:
    """For `__post_init__`: refuse numbers, alone or in tuples, that are below `least`."""
    for name in names:
        value = getattr(options, name)
        for number in value if isinstance(value, tuple) else (value,):
            if isinstance(number, (int, float)) and number < least:
                raise ValueError(f"{name} must be at least {least}, not {number}")


def _convert(hint: Any, value: Any, key: Key) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return value
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value, key)
    if isinstance(hint, enum.EnumMeta):
        return hint(_convert(_choices(hint), value, key))
    if origin is Union:
        for member in sorted(arguments, key=lambda member: member is not type(None)):
            try:
                return _convert(member, value, key)
            except BadOption as error:
                if error.key != key or dataclasses.is_dataclass(member):
                    raise
    elif origin is Literal:
        if value in arguments:
            return value
        if isinstance(value, str) and all(isinstance(choice, str) for choice in arguments):
            raise BadOption(key, f"'{value}' is not {_describe(hint)}. {suggest(value, arguments)}")
    elif origin is tuple and isinstance(value, (list, tuple)):
        members = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        if len(members) == len(value):
            return tuple(_convert(members[n], item, (*key, n)) for n, item in enumerate(value))
    elif origin is dict and isinstance(value, Mapping):
        return {str(name): _convert(arguments[1], item, (*key, name)) for name, item in value.items()}
    elif hint is float and type(value) in (int, float) and abs(value) < 1e300:
        return float(value)
    elif hint is int and type(value) is float and math.isfinite(value) and value == int(value):
        return int(value)
    elif hint is str and type(value) is int:
        return str(value)
    elif hint is bool and isinstance(value, str) and value.lower() in _SWITCHES:
        return _SWITCHES[value.lower()]
    elif type(value) is hint and hint is not float:
        return value
    found = "an empty value" if value is None else reprlib.repr(value)
    quoted = hint in (int, float) and isinstance(value, str) and value.replace(".", "", 1).isdecimal()
    raise BadOption(key, f"expected {_describe(hint)}, not {found}.{' Remove the quotes.' * quoted}")


def _choices(hint: Any) -> Any:
    return Literal[tuple(member.value for member in hint)]


def _describe(hint: Any) -> str:
    hint = _choices(hint) if isinstance(hint, enum.EnumMeta) else hint
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Union:
        return " or ".join(map(_describe, arguments))
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if origin is tuple:
        return "a list" if arguments[-1] is Ellipsis else f"a list of {len(arguments)} values"
    return _NAMES.get(hint, "keys with values")
