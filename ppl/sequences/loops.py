"""Loops over time, which every kernel shares.

An input of a loop is an array with a leading time axis, a `Constant` or `Runs`. A loop given a `length`
stops after that many steps, so that one compiled function serves every sequence up to its padded size.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.experimental import xla_metadata

from ppl.core import runtime
from ppl.sequences.linalg import MOST_UNROLLED_ROWS, most_in_kernel, pick, put

Length = Array | int | None

_LARGE_BYTES = 2**16
_BLOCK_BYTES = 2**14
_WIDE_BATCH = 32


class Constant(NamedTuple):
    """The same value at every step."""

    value: Any


class Runs(NamedTuple):
    """Values that repeat: step `t` has row `rows[t]` of `table`, or row `t` if there are no `rows`."""

    table: Any
    rows: Array | None

    def expand(self) -> Any:
        return self.table if self.rows is None else jax.tree.map(lambda part: part[self.rows], self.table)


def per_step(value: Array, ndim: int) -> Array | Constant:
    """`value` as an input of a loop whose steps each want `ndim` axes."""
    return Constant(value) if value.ndim == ndim else value


def pad_moves(value: Array, ndim: int, size: int) -> Array:
    """Give what is stated for each move between steps an entry for the last step too, which has none."""
    if value.ndim == ndim or len(value) == size:
        return value
    if len(value) != size - 1:
        raise ValueError(f"{size} steps have {size - 1} moves between them, not {len(value)}.")
    return jnp.concatenate([value, jnp.zeros((1, *value.shape[1:]), value.dtype)])


def shortcut(quick: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    """A function that `quick` evaluates and that `plain`, which must agree with it, differentiates.

    A batch is run member by member, since `vmap` would make each take every branch of every other. Only a
    wide one on an accelerator is better served by `plain`, for all its members at once.
    """
    in_turn, by_width = sequential_vmap(quick), custom_vmap(quick)

    @by_width.def_vmap
    def _(count: int, is_batched: list[Any], *arguments: Any) -> tuple[Any, Any]:
        run = plain if count >= _WIDE_BATCH else in_turn
        results = jax.vmap(run, jax.tree.map(lambda is_so: 0 if is_so else None, is_batched))(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    function = jax.custom_jvp(by_width if runtime.on_accelerator() else in_turn)
    function.defjvp(partial(jax.jvp, plain))
    return function


def sweep(
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    inputs: Any,
    size: int,
    length: Length = None,
    *,
    reverse: bool = False,
    prepare: Callable[[Any], Any] = lambda inputs: inputs,
) -> tuple[Any, Any]:
    """`lax.scan` over `prepare(inputs)`. With a `length`, later outputs are zero, and `grad` fails.

    Long inputs are then taken in blocks that fit the cache, so `prepare` must treat each step alone. If the
    first output is shaped like the first input it takes that memory, since fresh pages are dear.
    """
    inputs = _map_inputs(inputs, Constant, Runs.expand, lambda array: array)
    if length is None:
        inputs = prepare(inputs)
        scanned = jax.tree.map(lambda node: None if _is_wrapped(node) else node, inputs, is_leaf=_is_wrapped)
        return lax.scan(
            lambda state, slices: step(state, _with_constants(inputs, slices)), state, scanned, size, reverse
        )

    step = jax.jit(step)  # so that it is traced once
    shapes = jax.eval_shape(lambda: step(state, read(prepare(inputs), 0))[1])
    widths = [_bytes(part) // size for part in _timed(inputs)] + list(map(_bytes, jax.tree.leaves(shapes)))
    width = max(widths, default=0)
    rows = size if size * width <= _LARGE_BYTES else max(_BLOCK_BYTES // width, 1)

    def run(state: Any, block: Any, outputs: Any, first: Array | int, stop: Array | int) -> tuple[Any, Any]:
        def advance(done: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            t = first + stop - 1 - done if reverse else done
            state, output = step(carry[0], read(block, t))
            return state, _write(carry[1], t, output)

        return lax.fori_loop(first, stop, advance, (state, outputs))

    if rows >= size:
        return run(state, prepare(inputs), _buffers(shapes, size), 0, length)
    # Any short block is run first, so that the next overwrites the rows that it leaves as they were.
    lead = 0 if reverse else -size % rows
    blocks = (length + lead + rows - 1) // rows
    outputs, spent = _buffers(shapes, size), _timed(inputs)[:1]
    in_place = any(
        old is first_leaf(inputs) and (old.shape, old.dtype) == (new.shape, new.dtype)
        for old, new in zip(spent, jax.tree.leaves(outputs), strict=False)
    )
    if in_place:
        is_real = jnp.expand_dims(jnp.arange(size) < length, range(1, spent[0].ndim))
        outputs = with_first_leaf(outputs, jnp.where(is_real, spent[0], first_leaf(outputs)))

    def advance_block(done: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        first = (blocks - 1 - done if reverse else done) * rows - lead
        start, stop = jnp.clip(first, 0, size - rows), jnp.minimum(first + rows, length)
        block = _block(with_first_leaf(inputs, first_leaf(carry[1])) if in_place else inputs, start, rows)
        blank = _buffers(shapes, rows)
        blank = with_first_leaf(blank, first_leaf(block)) if in_place else blank
        state, found = run(carry[0], prepare(block), blank, jnp.maximum(first - start, 0), stop - start)
        return state, _write(carry[1], start, found)

    return lax.fori_loop(0, blocks, advance_block, (state, outputs))


def first_leaf(tree: Any) -> Array:
    return cast(Array, jax.tree.leaves(tree)[0])


def with_first_leaf(tree: Any, first: Array) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [first, *leaves[1:]])


class Recursion(NamedTuple):
    """A dear recursion that converges while its inputs stay the same, such as a filter's covariance.

    `step(state, inputs)` gives the next state, what the cheap recursion needs, and what to record.
    """

    step: Callable[[Any, Any], tuple[Any, Any, Any]]
    state: Any
    inputs: Any
    converged: Callable[[Any, Any], Array]


class Schedule(NamedTuple):
    """How to run a `Recursion`. With no `capacity` it runs at every step, and has derivatives.

    Otherwise its converged results are reused, and `capacity` rows are kept for the distinct ones.
    A `hasty` run compiles less, but may stop early. It then ends in a state of NaN, and must be made without.
    """

    size: int
    length: Length = None
    capacity: int | None = None
    hasty: bool = False


def settle(
    dear: Recursion,
    step: Callable[[Any, Any, Any], tuple[Any, Any]],
    state: Any,
    inputs: Any,
    schedule: Schedule,
    *,
    reverse: bool = False,
) -> tuple[Any, Any, Runs, Any]:
    """Run the cheap recursion `step(state, given by dear, inputs)` alongside a dear one.

    Gives the last state, the outputs, the dear recursion's records and its last state. The records are
    incomplete if their `rows` reach the capacity.
    """
    size, length, capacity, hasty = schedule

    def both(states: tuple[Any, Any], slices: tuple[Any, Any]) -> tuple[Any, Any]:
        dear_state, given, record = dear.step(states[0], slices[0])
        state, output = step(states[1], given, slices[1])
        return (dear_state, state), (record, output)

    states, streams = (dear.state, state), (dear.inputs, inputs)
    if capacity is None:
        (dear_state, state), (table, outputs) = sweep(both, states, streams, size, length, reverse=reverse)
        return state, outputs, Runs(table, None), dear_state

    steps = size if length is None else length
    changes = _changes(dear.inputs, size)

    def time(done: Array) -> Array:
        return steps - 1 - done if reverse else done

    def run(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        start, row, previous, table, state, outputs = carry
        dear_state, given, record = dear.step(previous, read(dear.inputs, time(start)))
        stop = jnp.where(dear.converged(previous, dear_state), steps, start + 1)

        def goes_on(inner: tuple[Any, ...]) -> Array:
            done = inner[0]
            return (done == start) | ((done < stop) & ~pick(changes, jnp.maximum(time(done) + reverse, 0)))

        def reuse(inner: tuple[Any, ...]) -> tuple[Any, ...]:
            done, state, outputs = inner
            state, output = step(state, given, read(inputs, time(done)))
            return done + 1, state, _write(outputs, time(done), (output, row))

        done, state, outputs = lax.while_loop(goes_on, reuse, (start, state, outputs))
        return done, row + 1, dear_state, _write(table, row, record), state, outputs

    def is_unfinished(carry: tuple[Any, ...]) -> Array:
        has_failed = hasty and jnp.isnan(first_leaf(carry[2]).ravel()[0])
        return (carry[0] < steps) & jnp.logical_not(has_failed)

    def loop(dear_state: Any, state: Any) -> tuple[Any, ...]:
        """The buffers are made within the kernel, which would copy any that it was given."""
        zero = jnp.zeros((), jnp.int32)
        first = (zero, zero, dear_state, _buffers(record, capacity), state, _buffers((output, zero), size))
        return lax.while_loop(is_unfinished, run, first)

    slices = jax.eval_shape(read, streams, 0)
    record, output = jax.eval_shape(both, states, slices)[1]
    longest = max(max(part.shape[-1:], default=0) for part in jax.tree.leaves((states, slices)))
    has_inner_loops = MOST_UNROLLED_ROWS + 1 < longest <= most_in_kernel()
    kernel = one_kernel(loop) if has_inner_loops else loop
    done, _, dear_state, table, state, (outputs, rows) = kernel(*states)
    if hasty:
        state = jax.tree.map(lambda part: jnp.where(done < steps, jnp.nan, part), state)
    return state, outputs, Runs(table, rows), dear_state


def one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have XLA compile a function to one kernel, even if jaxlib 0.12 finds it too long to."""
    if runtime.on_accelerator() or not hasattr(xla_metadata, "xla_metadata_call"):
        return function
    return xla_metadata.xla_metadata_call(function, xla_cpu_small_call=True, inlineable=False)


def _is_wrapped(node: Any) -> bool:
    return isinstance(node, Constant | Runs)


def _map_inputs(
    inputs: Any, constant: Callable[[Any], Any], runs: Callable[[Runs], Any], array: Callable[[Array], Any]
) -> Any:
    def apply(node: Any) -> Any:
        if isinstance(node, Runs):
            return jax.tree.map(array, node.table) if node.rows is None else runs(node)
        return constant(node.value) if isinstance(node, Constant) else array(node)

    return jax.tree.map(apply, inputs, is_leaf=_is_wrapped)


def read(inputs: Any, t: Array | int) -> Any:
    """The inputs of step `t`."""

    def look_up(runs: Runs) -> Any:
        return jax.tree.map(partial(pick, index=pick(cast(Array, runs.rows), t)), runs.table)

    def access() -> Any:
        return _map_inputs(inputs, lambda _: None, look_up, partial(pick, index=t))

    def blanks() -> Any:
        return jax.tree.map(jnp.zeros_like, access())

    return _with_constants(inputs, _together(inputs, t, access, blanks))


def _block(inputs: Any, start: Array, rows: int) -> Any:
    """The inputs of `rows` steps."""

    def cut(node: Any) -> Any:
        if isinstance(node, Constant):
            return None
        return lax.dynamic_slice_in_dim(node, start, rows, allow_negative_indices=False)

    def access() -> Any:
        return jax.tree.map(cut, inputs, is_leaf=_is_wrapped)

    def choose(given: Any, part: Any) -> Any:
        return given if isinstance(given, Constant) else part

    slices = _together(inputs, start, access, lambda: jax.tree.map(jnp.zeros_like, access()))
    return jax.tree.map(choose, inputs, slices, is_leaf=_is_wrapped)


def _timed(inputs: Any) -> list[Array]:
    """The arrays that have a row for each step."""
    return jax.tree.leaves(_map_inputs(inputs, lambda _: None, lambda runs: runs.rows, lambda array: array))


def _bytes(array: Any) -> int:
    return int(array.size * array.dtype.itemsize)


def _with_constants(inputs: Any, slices: Any) -> Any:
    def choose(given: Any, part: Any) -> Any:
        return given.value if isinstance(given, Constant) else part

    return jax.tree.map(choose, inputs, slices, is_leaf=_is_wrapped)


def _together(arrays: Any, t: Array | int, access: Callable[[], Any], never: Callable[[], Any]) -> Any:
    """`access()`, in a branch of its own if the arrays are large.

    From jaxlib 0.12, a loop is not compiled to one kernel if its body has operations on large arrays that
    could run side by side, however little of them they touch. It then runs some twenty times slower.
    """
    if all(_bytes(part) <= _LARGE_BYTES for part in jax.tree.leaves(arrays)):
        return access()
    return lax.cond(t >= 0, access, never)


def _changes(inputs: Any, size: int) -> Array:
    """Whether each step's inputs differ from those of the step before."""
    each = [(part[1:] != part[:-1]).any(tuple(range(1, part.ndim))) for part in _timed(inputs)]
    return jnp.pad(reduce(jnp.logical_or, each, jnp.zeros(size - 1, bool)), (1, 0))


def _buffers(shapes: Any, size: int) -> Any:
    return jax.tree.map(lambda one: jnp.zeros((size, *one.shape), one.dtype), shapes)


def _write(buffers: Any, t: Array, values: Any) -> Any:
    """Put a row, or a block of rows, into each buffer."""

    def write() -> Any:
        return jax.tree.map(lambda buffer, value: put(buffer, t, value), buffers, values)

    return _together(buffers, t, write, lambda: buffers)
