"""Finding a user's own model or step, named in a config as `module:name`."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

from segrecord.core.errors import ConfigError, suggest


def load(reference: str) -> Any:
    """The object that `module:name` names. The working directory is searched after Python's own path."""
    module_name, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), name]):
        raise ConfigError(f"'{reference}' is not of the form module:name, as in my_steps:blur.")
    folder = os.getcwd()
    borrowed = folder not in sys.path
    if borrowed:
        sys.path.append(folder)
    try:
        module = importlib.import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise ConfigError(
            f"cannot import '{module_name}' for '{reference}': {error}",
            "Put the module in the working directory or on PYTHONPATH, and check that Python imports it.",
        ) from error
    finally:
        if borrowed and folder in sys.path:
            sys.path.remove(folder)
    if not hasattr(module, name):
        names = [defined for defined in vars(module) if not defined.startswith("_")]
        raise ConfigError(f"module '{module_name}' has no '{name}'", suggest(name, names))
    return getattr(module, name)
