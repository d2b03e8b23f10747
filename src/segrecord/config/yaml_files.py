"""Reading and writing config files: `base:`, overrides, and errors that name the line."""

from __future__ import annotations

import dataclasses
import enum
import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, SafeRepresenter, YAMLError, events

from segrecord.config.experiment import Config
from segrecord.config.typed import BadOption, Key, build, takes_text, to_plain
from segrecord.core.errors import ConfigError
from segrecord.core.files import decode_text
from segrecord.core.limits import MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH, MAX_CONFIG_VALUES

Places = dict[Key, str]  # where each key was last set


def read_config(
    source: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Iterable[str] = (),
    check: Callable[[Config], object] = lambda config: None,
) -> Config:
    """The config in a file or a mapping, after `key=value` overrides. `check` may raise `BadOption`."""
    places: Places = {}
    if isinstance(source, Mapping):
        path, data = "", _with_bases(_from_python(source, (), iter(range(MAX_CONFIG_VALUES))), {}, places, ())
    elif isinstance(source, (str, os.PathLike)):
        path, data = os.fspath(source), _read_with_bases(Path(source), places, ())
    else:
        raise ConfigError(f"expected a config file's path or a mapping, not {type(source).__name__}.")
    for override in [overrides] if isinstance(overrides, str) else overrides:
        _override(data, override, places)
    try:
        config = dataclasses.replace(build(Config, data), path=path)
        check(config)
    except BadOption as error:
        place = _place_of(error, places) or path
        raise ConfigError(f"{place}: {error}" if place else str(error)) from None
    return config


def dump_config(config: Config) -> str:
    """YAML with every key spelled out, which reads back as the same config."""
    return _dumped(to_plain(config), None)


def inline(value: Any) -> str:
    """A value as YAML on one line."""
    if isinstance(value, dict):  # Inside a list, a single pair would lose its braces.
        return _dumped(value, True).strip()
    return _dumped([value], True).strip()[1:-1]


class _Representer(SafeRepresenter):
    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        """Only double quotes keep every character: in single ones, U+0085 reads back as a space."""
        return super().represent_scalar(tag, value, style if value.isprintable() else '"', anchor)


def _dumped(data: Any, flow_style: bool | None) -> str:
    text = io.StringIO()
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style, yaml.width = flow_style, MAX_CONFIG_BYTES if flow_style else None
    yaml.dump(data, text)
    return text.getvalue()


def _place_of(error: BadOption, places: Places) -> str | None:
    key = (*error.key, error.option)
    while key and key not in places:
        key = key[:-1]
    return places.get(key)


def _read_with_bases(path: Path, places: Places, heirs: tuple[Path, ...]) -> dict[str, Any]:
    if len(heirs) > MAX_CONFIG_DEPTH:
        raise ConfigError(f"{heirs[0]}: its chain of `base:` files is over the limit of {MAX_CONFIG_DEPTH}.")
    if Path(os.path.realpath(path)) in heirs:
        raise ConfigError(f"{path} inherits from itself through `base:`", "Remove one of the links.")
    own_places: Places = {}
    data = _parse(_read_text(path, heirs), str(path), own_places)
    if not isinstance(data, dict):
        raise ConfigError(
            "line 1: expected lines of `key: value`", "See docs/config.md for the keys.", file=path
        )
    return _with_bases(data, own_places, places, (*heirs, path.resolve()), path.parent)


def _with_bases(
    data: dict[str, Any], own_places: Places, places: Places, heirs: tuple[Path, ...], folder: Path = Path()
) -> dict[str, Any]:
    base = data.pop("base", None)
    if base is not None:
        if not isinstance(base, str) or "\0" in base:
            place = f"{own_places['base',]}: " if own_places else ""
            raise ConfigError(f"{place}base must be the name of one file, not {base!r}.")
        inherited = _read_with_bases(folder / base, places, heirs)
        if "classes" in data:  # It lists all that are kept, so the base's must not linger.
            inherited.pop("classes", None)
        # A section whose lines are all commented out changes nothing.
        bare = [
            name for name, value in data.items() if value is None and isinstance(inherited.get(name), dict)
        ]
        data = _merge(inherited, {name: value for name, value in data.items() if name not in bare})
    places.update(own_places)
    return data


def _read_text(path: Path, heirs: tuple[Path, ...]) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path} is over the limit of {MAX_CONFIG_BYTES:,} bytes", "Is it a config?")
        return decode_text(data)
    except OSError as error:
        role = f", the base of {heirs[-1]}" if heirs else ""
        raise ConfigError(f"cannot read config {path}{role}: {error.strerror}", "Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"line {line}: the text is not UTF-8", "Save the file as UTF-8.", file=path
        ) from None


def _parse(text: str, name: str, places: Places) -> Any:
    try:
        depth = 0
        # The parser is lazy and needs no stack; the loader is neither.
        for count, event in enumerate(YAML().parse(text)):
            depth += isinstance(event, events.CollectionStartEvent)
            depth -= isinstance(event, events.CollectionEndEvent)
            if depth > MAX_CONFIG_DEPTH or count > 2 * MAX_CONFIG_VALUES:
                raise ConfigError(f"{name}: line {event.start_mark.line + 1}: {_TOO_BIG}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of forms that are read right, such as 1e-4 under %YAML 1.1
            document = YAML().load(text)
    except ConfigError:
        raise
    except YAMLError as error:
        raise ConfigError(f"{name}: {_explain(error, text)}") from None
    except Exception as error:  # The loader raises many types for a value that its tag does not fit.
        raise ConfigError(f"{name}: a value cannot be read ({error})", "Put it in quotes.") from None
    return _plain(document, (), name, places, iter(range(MAX_CONFIG_VALUES)))


_LOOKALIKES = {"\xa0": "a no-break space", "\u3000": "a full-width space", "\uff1a": "a full-width colon"}
_TOO_BIG = f"over the limit of {MAX_CONFIG_DEPTH} nested levels or {MAX_CONFIG_VALUES:,} values. Simplify it."


def _explain(error: YAMLError, text: str) -> str:
    mark = getattr(error, "problem_mark", None)
    line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    if "\t" in "".join(text.split("\n")[line : line + 1]):
        return f"line {line + 1}: YAML does not allow a tab here. Use spaces."
    # The parser stumbles on the line after a key that it could not see.
    for number, content in list(enumerate(text.split("\n"), 1))[max(line - 1, 0) : line + 1]:
        for character, name in _LOOKALIKES.items():
            if character in content.partition("#")[0] and "duplicate key" not in problem:
                return f"line {number}: YAML does not take {name} for the plain one. Type it again."
    if "duplicate key" in problem:
        return f"line {line + 1}: {problem.split(' with value')[0]}. Remove the repeated key."
    return f"line {line + 1}: {problem}. Correct the YAML there."


def _plain(node: Any, key: Key, name: str, places: Places, budget: Any) -> Any:
    """Built-in types in place of the loader's, noting each key's line."""
    if next(budget, None) is None or len(key) > MAX_CONFIG_DEPTH:
        raise ConfigError(f"{name}: {_TOO_BIG}")
    if isinstance(node, (dict, list)):
        lines = getattr(getattr(node, "lc", None), "data", None) or {}
        children = {}
        for index, child in node.items() if isinstance(node, dict) else enumerate(node):
            part = str(index) if isinstance(node, dict) else index
            if index in lines:
                places[(*key, part)] = f"{name}: line {lines[index][0] + 1}"
            children[part] = _plain(child, (*key, part), name, places, budget)
        return children if isinstance(node, dict) else list(children.values())
    if node is None:
        return None
    if type(node).__name__ == "ScalarBoolean":
        return bool(node)
    return next((kind(node) for kind in (bool, int, float) if isinstance(node, kind)), str(node))


def _from_python(value: Any, key: Key, budget: Any) -> Any:
    """A copy of a caller's value in the types that YAML has."""
    if next(budget, None) is None or len(key) > MAX_CONFIG_DEPTH:
        raise ConfigError(f"the config is {_TOO_BIG}")
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _from_python(item, (*key, name), budget) for name, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [_from_python(item, (*key, n), budget) for n, item in enumerate(value)]
    if isinstance(value, enum.Enum):
        return value.value
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return {**base, **{name: _merge(base.get(name), value) for name, value in changes.items()}}


def _override(data: dict[str, Any], override: str, places: Places) -> None:
    dotted, equals, text = override.partition("=")
    where = f"--set {override}"
    if not equals or not dotted:
        raise ConfigError(f"{where}: expected key=value, as in batch_size=4 or output.masks=roi.")
    key: Key = ()
    node: Any = data
    *parents, last = dotted.strip().split(".")
    for name in parents:
        part = _child(node, name, key, where)
        if isinstance(node, dict) and node.get(part) is None:
            node[part] = {}
        elif key[1:] == ("steps",) and isinstance(node[part], str):  # a step that is only named
            node[part] = {node[part]: None}
        node, key = node[part], (*key, part)
    part = _child(node, last, key, where)
    key = (*key, part)
    # A name or a path is text, whatever characters it holds, unless it is plainly a list of records.
    verbatim = takes_text(Config, key) and text not in ("", "null") and text[0] not in "'\""
    listed = key == ("records",) and re.fullmatch(r"\[.*[,/{*].*\]", text) and not os.path.exists(text)
    value = text if verbatim and not listed else _parse(text, where, {})
    node[part] = _merge(node.get(part), value) if isinstance(node, dict) and key != ("classes",) else value
    for stale in [each for each in places if each[: len(key)] == key]:
        del places[stale]
    places[key] = where
    for length in range(1, len(key)):
        places.setdefault(key[:length], where)


def _child(node: Any, name: str, key: Key, where: str) -> str | int:
    if isinstance(node, dict):
        return name
    if isinstance(node, list) and name.isdecimal() and int(name) < len(node):
        return int(name)
    holds = f"a list of {len(node)}, numbered from 0" if isinstance(node, list) else "a single value"
    raise ConfigError(f"{where}: {'.'.join(map(str, key))} is {holds}, and has no '{name}'.")
