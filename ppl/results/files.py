"""Posteriors as netCDF files: ArviZ's groups, and one named "ppl" for all that those cannot hold."""

import dataclasses
import json
import math
import platform
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ppl.core.errors import DataError, Error, ModelError, ParseError, TooLarge
from ppl.core.names import listing
from ppl.core.runtime import physical_memory
from ppl.results.cases import SampledPosterior
from ppl.results.packing import Packer, Unpackable, unpack
from ppl.results.posterior import CHAINS, DRAWS, MOST_POINTWISE, Evidence, Posterior
from ppl.results.stored import LEVELS, StoredDiagnostics, StoredPosterior
from ppl.results.trees import STACK, as_tree, stored_names
from ppl.results.variable import Axis, Variable
from ppl.syntax.storage import replacing

FORMAT_VERSION = 2  # version 1 is the same, but never stacks sites
_VERSION = "ppl_format_version"
_ARGUMENTS = ("data", "given", "do")
_MOST_SCALARS = 100  # that each get a netCDF variable, which takes milliseconds to write
_MOST_ROW_DRAWS = 2**22  # numbers
_MOST_CASES = 2**14  # of an exact posterior whose joint table is stored


def save(posterior: Posterior, path: Path) -> None:
    evidence = posterior.pointwise(MOST_POINTWISE, predictive=True)
    tree, packer = as_tree(posterior, evidence, _keeps_draws(posterior), _MOST_SCALARS), Packer()
    text = json.dumps(_description(posterior, evidence, packer)).encode()
    arrays = {
        "description": np.frombuffer(text, np.uint8),
        "arrays": np.frombuffer(packer.buffer + b"\0", np.uint8),
    }
    tree["ppl"] = xr.DataTree(xr.Dataset({name: (f"{name}_byte", each) for name, each in arrays.items()}))
    tree.attrs[_VERSION] = FORMAT_VERSION
    # Checksums, so that a damaged number is an error rather than a wrong draw.
    encoding = {
        node.path: {
            name: {"fletcher32": True} for name, each in _data(node).items() if each.ndim and each.size
        }
        for node in tree.children.values()
    }
    # HDF5 cannot recover from a full disk, so it writes to memory.
    content = tree.to_netcdf(engine="h5netcdf", encoding=encoding)
    with replacing(path) as file:
        file.write(content)


def _data(node: xr.DataTree) -> dict[str, xr.Variable]:
    """Like `data_vars`, whose every item takes a pass over the others."""
    return {str(name): each for name, each in node.variables.items() if each.dims != (name,)}


def _keeps_draws(posterior: Posterior) -> bool:
    """The exact answers for a table of rows go without, if there are very many."""
    totals = _attempt(lambda: posterior.log_evidence)
    if not np.ndim(totals):
        return True
    size = CHAINS * DRAWS * sum(math.prod(each.shape) for each in posterior.variables.values())
    return size <= _MOST_ROW_DRAWS


def _description(posterior: Posterior, evidence: Evidence, packer: Packer) -> dict[str, Any]:
    def plain(values: Mapping[str, Any]) -> Any:
        return packer.pack({name: value for name, value in values.items() if _is_plain(value)})

    if isinstance(posterior, StoredPosterior):
        record, question = posterior.record, posterior.question
        answers, joint = posterior.answers, posterior.joint
    else:
        record, question = _record(posterior), _question(posterior)
        answers, joint = _answers(posterior), _attempt(lambda: _joint(posterior))
    diagnostics = posterior.diagnostics
    measurements = (
        diagnostics.measurements if isinstance(diagnostics, StoredDiagnostics) else _fields(diagnostics)
    )
    constants = {
        name: posterior.values(name)[0, 0] for name, each in posterior.variables.items() if each.observed
    }
    try:
        return {
            "variables": packer.pack([dataclasses.asdict(each) for each in posterior.variables.values()]),
            "constants": packer.pack(constants),
            "explanation": packer.pack(posterior._account()),
            "diagnostics": plain({**measurements, "problems": diagnostics.problems}),
            "params": packer.pack({name: _plain_tree(tree) for name, tree in posterior.params.items()}),
            "log_evidence": packer.pack(_attempt(lambda: posterior.log_evidence)),
            "answers": packer.pack(answers),
            "was_exact": posterior.outcomes([]).exact,
            "joint": packer.pack(joint),
            "gaps": packer.pack(
                {name: np.isnan(each[0, 0]) for name, each in evidence.log_likelihood.items()}
            ),
            "record": packer.pack(record),
            "question": packer.pack(question),
        }
    except Unpackable as kind:
        raise DataError(
            f"A label, state or param is a {kind}, which cannot be saved without running code to load it. "
            "Use numbers, text, dates and arrays, in dictionaries, lists and tuples."
        ) from None


def _fields(record: Any) -> dict[str, Any]:
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    return {field.name: getattr(record, field.name) for field in fields}


def _is_plain(value: Any) -> bool:
    with suppress(Unpackable):
        Packer().pack(value)
        return True
    return False


def _plain_tree(tree: Any) -> Any:
    """A pytree of the user's own class becomes its leaves, by their paths."""
    if _is_plain(tree):
        return tree
    import jax

    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _attempt(question: Callable[[], Any]) -> Any:
    with suppress(ModelError, TooLarge):
        return question()
    return None


def _record(posterior: Posterior) -> dict[str, Any]:
    engine = getattr(posterior.origin, "engine", None)
    settings = {
        name: value if _is_plain(value) else getattr(value, "__name__", type(value).__name__)
        for name, value in _fields(engine).items()
    }
    return {
        "seed": getattr(posterior.origin, "entropy", None),
        "engine": engine and type(engine).__name__,
        "settings": settings,
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in ("ppl-jax", "jax", "numpy")},
    }


def _question(posterior: Posterior) -> dict[str, Any]:
    """The arguments of `infer`, and under "omitted" the names of those that are not plain data."""
    if not all(hasattr(posterior.origin, argument) for argument in _ARGUMENTS):
        return {}
    asked = {argument: getattr(posterior.origin, argument) for argument in _ARGUMENTS}
    kept = {
        argument: {name: value for name, value in values.items() if _is_plain(value)}
        for argument, values in asked.items()
    }
    return kept | {
        "omitted": {each: [name for name in asked[each] if name not in kept[each]] for each in asked}
    }


def _answers(posterior: Posterior) -> dict[str, dict[str, Any]]:
    if type(posterior) is SampledPosterior:
        return {}
    unseen = [name for name, variable in posterior.variables.items() if not variable.observed]
    marginals = _attempt(posterior.marginals) or {}
    return {
        name: _known(posterior, name) | ({"marginal": marginals[name]} if name in marginals else {})
        for name in unseen
    }


def _joint(posterior: Posterior) -> tuple[dict[str, np.ndarray], np.ndarray] | None:
    """Every case of a small exact posterior, and its probability."""
    unseen = [each for each in posterior.variables.values() if not each.observed]
    if not (unseen and all(each.values and not each.is_optional for each in unseen)):
        return None
    sizes = [math.prod(each.shape) for each in unseen]
    bits = np.dot(sizes, [math.log2(len(each.values or ())) for each in unseen])
    if not (0 < bits <= math.log2(_MOST_CASES) and posterior.outcomes([]).exact):
        return None
    if np.ndim(posterior.log_evidence):  # rows of evidence have no one total
        return None
    columns, probs, exact = posterior.outcomes(
        [(each.name, at) for each, size in zip(unseen, sizes, strict=True) for at in range(size)]
    )
    if not exact:
        return None
    tables = np.split(np.stack(columns, 1)[probs > 0], np.cumsum(sizes)[:-1], 1)
    return {
        each.name: table.reshape(len(table), *each.shape).astype(np.asarray(each.values).dtype)
        for each, table in zip(unseen, tables, strict=True)
    }, probs[probs > 0]


def _known(posterior: Posterior, name: str) -> dict[str, Any]:
    known: dict[str, Any] = {}
    with suppress(ModelError, TooLarge):
        known["mean"], known["sd"] = np.asarray(posterior.mean(name))[()], np.asarray(posterior.sd(name))[()]
        known["quantiles"] = np.asarray(posterior.quantile(name, LEVELS))
        known["statistics"] = posterior.monte_carlo_statistics(name)
    return known


def read(path: Path) -> StoredPosterior:
    if not path.is_file():
        raise DataError(f"Cannot read {str(path)!r}: there is no such file.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", decode_cf=False) as tree:
            _require_ours(tree, path)
            return _rebuilt(tree)
    except Error:
        raise
    except (OSError, ValueError, KeyError, TypeError, IndexError, RuntimeError) as error:
        raise ParseError(
            f"The file is damaged, cut short, or not a saved posterior ({error}). Copy or save it again.",
            str(path),
        ) from None


def _require_ours(tree: xr.DataTree, path: Path) -> None:
    found = tree.attrs.get(_VERSION)
    if found is None:
        raise ParseError(
            "The file is netCDF, but was not saved by ppl. Open it with ArviZ or xarray.", str(path)
        )
    if found not in range(1, FORMAT_VERSION + 1):
        raise ParseError(
            f"The file has format version {found}, and this ppl reads up to {FORMAT_VERSION}. Upgrade ppl.",
            str(path),
        )
    if tree.nbytes > physical_memory():
        raise TooLarge(
            f"{str(path)!r} holds more than this machine's memory, in {listing(tree.children)}. Open it with "
            "`xarray.open_datatree`, which reads only the parts that are used."
        )


def _rebuilt(tree: xr.DataTree) -> StoredPosterior:
    buffer = tree["ppl"]["arrays"].to_numpy()
    description = json.loads(tree["ppl"]["description"].to_numpy().tobytes())
    parts = {name: unpack(packed, buffer) for name, packed in description.items()}
    variables = {
        each["name"]: Variable(**each | {"axes": tuple(Axis(**axis) for axis in each["axes"])})
        for each in parts["variables"]
    }
    names = {stored: name for name, stored in stored_names(variables).items()}

    def group(title: str, names: Mapping[str, str] = names) -> dict[str, np.ndarray]:
        node, arrays = tree.children.get(title), dict[str, np.ndarray]()
        for name, each in ({} if node is None else _data(node)).items():
            if STACK in each.attrs:
                sites = tree[title][str(each.dims[-1])].to_numpy().tolist()
                arrays.update(zip(sites, np.moveaxis(_numbers(each), -1, 0).copy(), strict=True))
            else:
                arrays[name] = _numbers(each)
        return {names.get(name, name): np.asarray(each) for name, each in arrays.items()}

    draws = group("posterior")
    layout = next((each.shape[:2] for each in draws.values()), (1, 1))
    draws |= {
        name: np.broadcast_to(each, (*layout, *each.shape)) for name, each in parts["constants"].items()
    }
    log_likelihood = {
        name: _with_gaps(terms, parts["gaps"][name]) for name, terms in group("log_likelihood").items()
    }
    return StoredPosterior(
        variables=variables,
        arrays=draws,
        moves=group("sample_stats", {}),
        evidence=parts["log_evidence"],
        explanation=parts["explanation"],
        diagnostics=StoredDiagnostics(
            problems=parts["diagnostics"].pop("problems"), measurements=parts["diagnostics"]
        ),
        params=parts["params"],
        answers=parts["answers"],
        was_exact=parts["was_exact"],
        joint=parts["joint"],
        record=parts["record"],
        question=parts["question"],
        seen=Evidence(group("observed_data"), log_likelihood, group("posterior_predictive")),
    )


def _numbers(variable: xr.Variable) -> np.ndarray:
    """netCDF has no booleans, so xarray marks the bytes that stand for them."""
    return variable.to_numpy().astype(bool) if variable.attrs.get("dtype") == "bool" else variable.to_numpy()


def _with_gaps(terms: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    if not gaps.any():
        return terms
    whole = np.full((*terms.shape[:2], *gaps.shape), np.nan)
    whole[:, :, ~gaps] = terms
    return whole
