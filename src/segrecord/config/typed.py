"""Building frozen option classes from plain data, with errors that name the key.

msgspec decides whether a value has its type. This module adds what a person who writes YAML needs: the key
at fault, a suggestion, and the other readings of a value, such as 1e3 for a whole number.
"""

from __future__ import annotations

import dataclasses
import enum
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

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
    """Whether a key of an option class can hold a name or a path."""
    for name in key:
        cls = get_type_hints(cls).get(str(name)) if dataclasses.is_dataclass(cls) else None
    return str in _members(cls)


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
    for name, number in _numbers(options, names):
        if number < least:
            raise ValueError(f"{name} must be at least {least}, not {reprlib.repr(number)}")


def at_most(options: object, most: float, *names: str) -> None:
    """For `__post_init__`: refuse numbers, alone or in tuples, that are past the limit `most`."""
    for name, number in _numbers(options, names):
        if number > most:
            raise ValueError(f"{name} must be at most {most:,}, not {reprlib.repr(number)}")


def within(options: object, least: float, most: float, *names: str) -> None:
    """Both `at_least` and `at_most`."""
    at_least(options, least, *names)
    at_most(options, most, *names)


def _numbers(options: object, names: tuple[str, ...]) -> Iterator[tuple[str, float]]:
    for name in names:
        value = getattr(options, name)
        for each in value if isinstance(value, tuple) else (value,):
            if isinstance(each, (int, float)):
                yield name, each


def _convert(hint: Any, value: Any, key: Key) -> Any:
    """Sections, lists and mappings are taken item by item, so that an error has the item's key."""
    members = _members(hint)
    if hint is Any or (value is None and type(None) in members):
        return value
    for member in members:
        origin, arguments = get_origin(member), get_args(member)
        if isinstance(member, type) and dataclasses.is_dataclass(member):
            return build(member, value, key)
        if origin is tuple and isinstance(value, (list, tuple)):
            items = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
            if len(items) == len(value):
                return tuple(_convert(items[n], item, (*key, n)) for n, item in enumerate(value))
        elif origin is dict and isinstance(value, Mapping):
            return {str(name): _convert(arguments[1], item, (*key, name)) for name, item in value.items()}
        elif not isinstance(value, (list, tuple, Mapping)):
            for reading in _readings(value):
                with suppress(msgspec.ValidationError):
                    return msgspec.convert(reading, member)
    raise BadOption(key, _complaint(hint, value))


def _readings(value: Any) -> list[Any]:
    """What a scalar may stand for. An infinite or undefined number stands for nothing."""
    if type(value) in (int, float) and not abs(value) < 1e300:
        return []
    if type(value) is int:
        return [value, str(value)]
    if type(value) is float and value.is_integer():
        return [value, int(value)]
    return [value, _SWITCHES.get(value.lower(), value)] if isinstance(value, str) else [value]


def _complaint(hint: Any, value: Any) -> str:
    words = _words(hint)
    if words and isinstance(value, str):
        return f"'{value}' is not {_describe(hint)}. {suggest(value, words)}"
    found = "an empty value" if value is None else reprlib.repr(value)
    quoted = hint in (int, float) and isinstance(value, str) and value.replace(".", "", 1).isdecimal()
    return f"expected {_describe(hint)}, not {found}.{' Remove the quotes.' * quoted}"


def _members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) is Union else (hint,)


def _words(hint: Any) -> list[str]:
    """The choices of a type that is a choice between words."""
    choices: Any = (
        [each.value for each in list[Any](hint)] if isinstance(hint, enum.EnumMeta) else get_args(hint)
    )
    return list(choices) if all(isinstance(choice, str) for choice in choices) else []


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Union:
        return " or ".join(map(_describe, arguments))
    if origin is Literal or _words(hint):
        return " or ".join(map(str, arguments or _words(hint)))
    if origin is tuple:
        return "a list" if arguments[-1] is Ellipsis else f"a list of {len(arguments)} values"
    return _NAMES.get(hint, "keys with values")
