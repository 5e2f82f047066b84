"""What the command line names: models, data, evidence, engines and files to write."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

import ppl
from ppl.core.errors import DataError, ModelError, ParseError
from ppl.core.names import require_known

File = str | os.PathLike[str]  # pathlib takes longer to load than a small command to run

_MODULE = "ppl_model_file"  # not the file's own name, which might be that of a library


def load_model(source: str) -> Any:
    """A network file, or `file.py:function`. Only the second runs code."""
    path, _, name = source.rpartition(":")
    if source.endswith(".py"):
        raise ModelError(f"Name the model in the file, as in {source}:{os.path.basename(source)[:-3]}.")
    if not path.endswith(".py"):
        return ppl.read(source)
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    if spec is None or spec.loader is None or not os.path.isfile(path):
        raise DataError(f"There is no file {path!r}.")
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))  # as Python does for a script
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    models = {key: value for key, value in vars(module).items() if callable(value)}
    require_known([name], models, f"model in {path}")
    return models[name]


def is_saved(source: File) -> bool:
    """Whether the name is that of a saved posterior."""
    return os.path.splitext(source)[1].lower() == ".nc"


def is_model_file(filename: str) -> bool:
    return filename == getattr(sys.modules.get(_MODULE), "__file__", None)


def load_data(path: str | None, model: Any) -> Any:
    """A JSON object as the model's arguments. Any other file is a table, which `infer` reads itself."""
    if path is not None and isinstance(model, ppl.Network):
        raise DataError("A network takes no --data. Give what was seen with --given or --evidence.")
    if path is None or not path.lower().removesuffix(".gz").endswith(".json"):
        return path
    import json

    from ppl.syntax.storage import decode, read_bytes

    try:
        data = json.loads(decode(read_bytes(path)))
    except json.JSONDecodeError as error:
        raise ParseError(f"This is not JSON: {error.msg}.", path, error.lineno, error.colno) from None
    except RecursionError:
        raise ParseError("The JSON nests too deeply to be data.", path) from None
    if not isinstance(data, dict):
        raise DataError(f'{path} must hold an object with a key for each argument, as in {{"y": [1, 2]}}.')
    data = _without_extras(data, model)
    return {name: _as_array(value) if isinstance(value, list) else value for name, value in data.items()}


def _without_extras(data: dict[str, Any], model: Any) -> dict[str, Any]:
    """Files often hold more than a model reads. A key that may be meant for an unfilled argument stays."""
    from difflib import get_close_matches

    arguments = inspect.signature(model).parameters
    if any(each.kind is each.VAR_KEYWORD for each in arguments.values()):
        return data
    unfilled = {name.casefold(): each.default for name, each in arguments.items() if name not in data}
    lacks_observations = any(default is None for default in unfilled.values())
    return {
        name: value
        for name, value in data.items()
        if name in arguments
        or get_close_matches(name.casefold(), unfilled)
        or (lacks_observations and isinstance(value, list))
    }


def _as_array(items: list[Any]) -> Any:
    """A block of values becomes an array, in which null is missing. Ragged lists stay lists."""
    from ppl.core.tables import read_columns

    cells = np.array(items, dtype=object)
    if any(isinstance(cell, list | dict) for cell in cells.flat):
        return [_as_array(item) if isinstance(item, list) else item for item in items]
    return read_columns({"cells": cells.ravel()})["cells"].reshape(cells.shape)


def assignments(option: str, pairs: Sequence[str] | None, model: Any) -> dict[str, Any]:
    """The values of a repeated `NAME=VALUE` option."""
    from ppl.queries.clauses import literal

    values: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not (name and equals and text):
            raise DataError(f"{option} takes NAME=VALUE, not {pair!r}.")
        if name in values:
            raise DataError(f"{option} names {name!r} twice. Give it once.")
        values[name] = literal(model, name, text)
    return values


def findings(model: Any, pairs: Sequence[str] | None, path: str | None) -> dict[str, Any]:
    """The evidence of `--given` and of a UAI evidence file."""
    given = assignments("--given", pairs, model)
    if path is None:
        return given
    if not isinstance(model, ppl.Network):
        raise ModelError("--evidence is for network files. For a program, use --given or --data.")
    return model.condition(model.read_evidence(path)).condition(given).evidence


def make_engine(name: str | None, **settings: int | None) -> Any:
    """The engine called `name`. Settings with no engine named are those of NUTS."""
    chosen = {key: value for key, value in settings.items() if value is not None}
    if name is None and not chosen:
        return None
    name = (name or "nuts").lower()
    public = {key.lower(): key for key in ppl.__all__ if key[0].isupper()}
    if name not in public or not _is_engine(getattr(ppl, public[name])):
        require_known([name], [key for key in public if _is_engine(getattr(ppl, public[key]))], "engine")
    engine = getattr(ppl, public[name])
    from dataclasses import fields

    for key in chosen.keys() - {field.name for field in fields(engine)}:
        raise ModelError(f"The engine {name} has no --{key}. Drop the option, or choose a sampler.")
    return engine(**chosen)


def _is_engine(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, ppl.Engine) and value is not ppl.Engine


def check_writable(path: File, *inputs: File | None) -> None:
    """Refuse now what would otherwise fail, or destroy an input, after a long run."""
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
        raise DataError(f"Cannot write {str(path)!r}. Name a file in a folder that exists.")
    present = [each for each in inputs if each and os.path.exists(each)]
    if os.path.exists(path) and any(os.path.samefile(path, each) for each in present):
        raise DataError(f"{str(path)!r} is also an input, which would be lost. Choose another name.")
