"""From a model to its `Program`, or to the reason why it has none."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ppl.core.errors import PACKAGE, ModelError
from ppl.core.names import listing
from ppl.handlers.discrete import INVERSION
from ppl.program.audit import check_constants
from ppl.program.compilation import run_once
from ppl.program.flow import Flow, Source
from ppl.program.ir import Value
from ppl.program.likeness import describe, is_standard
from ppl.program.memory import copied, detach, is_small, memorise, recalled
from ppl.program.program import Node, Program
from ppl.program.recording import (
    AsFactors,
    OpenGaps,
    Placeholders,
    Recording,
    Trace,
    converted,
    is_known,
    trace_model,
)
from ppl.program.slicing import slice_between

Model = Callable[[], Any]
NEEDS_PYTHON_VALUE = (jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError)
_NEEDS_VALUE = (*NEEDS_PYTHON_VALUE, jax.errors.TracerArrayConversionError)
_LIBRARIES = (PACKAGE, str(Path(jax.__file__).parent), str(Path(np.__file__).parent))


class RandomControlFlow(ModelError):
    """The model turns a discrete site into a Python value, so it has no single trace."""

    def __init__(self, line: str) -> None:
        super().__init__(line)
        self.line = line

    def __str__(self) -> str:
        return (
            f"The model's control flow depends on a sampled value ({self.line}), so it has no single trace. "
            "`ppl.Enumerate()`, `ppl.SMC()` and `ppl.simulate` run such models. Or choose with `jnp.where` "
            "or by indexing."
        )


class ContinuousControlFlow(ModelError):
    """The same for a continuous site. That is often a slip, so no engine is chosen for it unasked."""

    def __init__(self, line: str) -> None:
        super().__init__(line)
        self.line = line

    def __str__(self) -> str:
        return (
            f"The model needs a continuous random value as a Python number or condition ({self.line}). "
            "Choose with `jnp.where(condition, a, b)`, and use `jax.numpy` for `math` and `float`; or pick "
            "`ppl.SMC()` or `ppl.Importance()`, which run the model again for each draw."
        )


def read_program(model: Model, data: Mapping[str, Any]) -> Program:
    """Trace `model`, which has its `data` bound already, and check all that needs no latent values."""
    model, traced, opaque = _trace_somehow(model)
    params = {name: site.value for name, site in traced.sites.items() if site.kind == "param"}
    program = Program(model, {}, params, data, frozenset(opaque))
    likeness = describe(traced, opaque)
    if known := recalled(likeness):
        return replace(program, nodes=known.nodes).remembering(known.memory)
    recording = converted(traced)
    flow = Flow(recording.block)
    computed = [name for name, seen in recording.observations.items() if flow.of(seen[:1])]
    if computed:
        return read_program(AsFactors(computed).wrap(model), data)
    if is_kept := likeness is not None and is_small(recording.block):
        recording = _detached(recording)
    nodes = {}
    for node in recording.nodes.values():
        node = _with_parents(node, flow, [name for name in opaque if name in nodes], recording)
        nodes[node.name] = _with_observation(node, recording.observations.get(node.name), flow)
    program = replace(program, nodes=nodes)
    if read := [name for name, node in nodes.items() if node.sums_gaps and program.children[name]]:
        return read_program(OpenGaps(read).wrap(model), data)
    _refuse_inversion(recording, flow)
    _refuse_do_above_factor(program)
    check_constants(program, recording)
    if not is_kept:
        return program
    for node in nodes.values():
        for array in (node.observation, node.known_value) if node.observation is not None else ():
            if isinstance(array, np.ndarray):  # later results will share it
                array.flags.writeable = False
    return program.remembering(memorise(likeness, nodes))


def _detached(recording: Recording) -> Recording:
    """The recording with copies of the user's arrays, in its block and in the bounds of its supports."""
    detach(recording.block)
    nodes = dict(recording.nodes)
    for name, node in recording.nodes.items():
        if node.support and node.support.fixed and not is_standard(node.support.fixed):
            fixed = jax.tree.map(lambda end: copied(np.asarray(end)), node.support.fixed)
            nodes[name] = replace(node, support=replace(node.support, fixed=fixed))
    return recording._replace(nodes=nodes)


def _trace_somehow(model: Model) -> tuple[Model, Trace, list[str]]:
    """Trace with every site abstract. If Python needs a value, give it those that the data alone decide."""
    try:
        return model, trace_model(model, Placeholders()), []
    except _NEEDS_VALUE:
        model = _eager_on_data(model)
    try:
        return model, trace_model(model, Placeholders()), []
    except _NEEDS_VALUE:
        placeholders = Placeholders(stays_concrete=is_known)
    try:
        traced = trace_model(model, placeholders)
    except _NEEDS_VALUE as error:
        raise _explained(error, model, placeholders) from error
    return model, traced, [site.name for site in placeholders.visited if is_known(site)]


def _eager_on_data(model: Model) -> Model:
    def eager() -> Any:
        with jax.ensure_compile_time_eval():
            return model()

    return eager


def _explained(error: Exception, model: Model, placeholders: Placeholders) -> ModelError:
    line = users_line(error)
    if not isinstance(error, NEEDS_PYTHON_VALUE):
        return ModelError(
            f"A random value is handed to NumPy ({line}). Use `jax.numpy` for arithmetic on random values, "
            "and index a NumPy table by one as `jnp.asarray(table)[z]`."
        )
    latent = [site for site in placeholders.visited if site.kind == "sample" and not is_known(site)]
    if all(site.dtype.kind == "i" for site in latent):
        return RandomControlFlow(line)
    try:
        trace_model(model, _UpToLine(len(placeholders.visited)))
    except _NEEDS_VALUE as again:
        if users_line(again) == line:
            return ContinuousControlFlow(line)
    except _PastTheLine:
        pass
    return RandomControlFlow(line)


class _PastTheLine(Exception):
    pass


class _UpToLine(Placeholders):
    """Makes discrete sites concrete, to see whether the line that failed then runs."""

    def __init__(self, count: int) -> None:
        super().__init__(self._stays_concrete)
        self.count = count

    def _stays_concrete(self, site: Any) -> bool:
        if len(self.visited) > self.count:
            raise _PastTheLine
        return is_known(site) or (site.kind == "sample" and site.dtype.kind == "i")


def users_line(error: Exception) -> str:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_LIBRARIES)
    ]
    if not frames:
        return "in the model"
    code = f": `{frames[-1].line}`" if frames[-1].line else ""
    return f"{Path(frames[-1].filename).name}:{frames[-1].lineno}{code}"


def _with_parents(node: Node, flow: Flow, guessed: list[str], recording: Recording) -> Node:
    if node.site.kind == "deterministic":
        sources = flow.feeding[node.name] or flow.of([node.value])
    else:
        sources = flow.of([node.log_prob or node.value])
    sources = (sources | set(map(Source, guessed))) - {Source(node.name)}
    parents = sorted({name for name, _ in sources}, key=recording.positions.__getitem__)
    lagged = frozenset(name for name in parents if Source(name) not in sources)
    return replace(node, parents=tuple(parents), lagged=lagged)


def _with_observation(node: Node, seen: list[Value] | None, flow: Flow) -> Node:
    if seen is None:
        return node
    observation, *masks = run_once(slice_between([], [value for value in seen if not flow.of([value])]))
    assert node.support is not None
    missing = np.isnan(observation)
    if masks:  # what is masked out is neither checked nor imputed
        kept = masks[0][..., *[None] * node.support.event_dim]
        observation = np.where(kept | np.isfinite(observation), observation, 0).astype(observation.dtype)
        missing &= kept
    has_gaps = missing.any() and not node.support.takes_gaps
    return replace(node, observation=observation, missing=missing if has_gaps else None)


def _refuse_inversion(recording: Recording, flow: Flow) -> None:
    for op in recording.block.all_ops():
        if op.name == "not" and _is_number(op.inputs[0]) and (sources := flow.of(op.inputs)):
            raise ModelError(f"The model applies `~` to {listing(name for name, _ in sources)}. {INVERSION}")


def _is_number(value: Value) -> bool:
    """Whether it is neither a truth value nor the bits of a float, which JAX's special functions flip."""
    if value.dtype == bool:
        return False
    while value.op is not None and value.op.inputs and value.op.name != "bitcast_convert_type":
        value = value.op.inputs[0]
        if not jax.dtypes.issubdtype(value.dtype, np.integer):
            return True
    return value.op is None or value.op.name != "bitcast_convert_type"


def _refuse_do_above_factor(program: Program) -> None:
    for node in program.nodes.values():
        if node.site.intervened:
            below = (program.nodes[name] for name in sorted(program.descendants([node.name])))
            if factor := next((other for other in below if other.site.kind == "factor"), None):
                raise do_above_factor(node.name, factor.site.place)


def do_above_factor(name: str, factor: str) -> ModelError:
    return ModelError(
        f"`do` on {name!r} has no causal meaning, since the factor {factor} depends on it and is not a "
        "mechanism. Use `condition` or `given=`, or write that term as an observed site."
    )
