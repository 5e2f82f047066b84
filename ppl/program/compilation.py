"""Compiled code, cached by the structure of what it computes, so that new data compiles nothing."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import jax
import numpy as np

from ppl.core import runtime
from ppl.core.context import IS_JOB, WORKERS
from ppl.program import sharding
from ppl.program.evaluation import split_invariants, with_invariants
from ppl.program.folding import fold
from ppl.program.ir import Block
from ppl.program.structure import Structure

if TYPE_CHECKING:
    from ppl.core.workers import Parcel

runtime.dispatch_in_place()

MOST_CACHED = 256
_MOST_KEPT = 4  # with one block
BATCH_ELEMENTS = 2**22  # of all the arrays that one batch computes
_CALLS_BEFORE_PLACING = 12  # by when passing small constants has cost about as much as placing them
_LIGHT_WORK = 2**21  # elements below which optimising takes longer than it saves

Function = Callable[..., Any]
Options = Mapping[str, Any]

_cache: OrderedDict[Hashable, Any] = OrderedDict()
_kept: WeakKeyDictionary[Block, dict[Hashable, "Compiled"]] = WeakKeyDictionary()
_lock = threading.Lock()


class Compiled:
    """A function of arrays. Called by a runner's job while there is an executor, it runs on a worker."""

    def __init__(
        self, executable: Any, placed: list[Any], is_sharded: bool, pack: Callable[[Any], Any]
    ) -> None:
        self.executable, self._placed, self._is_sharded, self._pack = executable, placed, is_sharded, pack
        self._parcel: Parcel | None = None
        self._lock, self._calls = threading.Lock(), 0

    def here(self, *arguments: Any) -> Any:
        if not self._is_sharded:
            self._calls += 1
            if self._calls == _CALLS_BEFORE_PLACING:
                self._placed = jax.device_put(self._placed)
            return self.executable(self._placed, *arguments)
        with sharding.TURN:
            return jax.device_get(self.executable(self._placed, *jax.device_get(arguments)))

    def __call__(self, *arguments: Any) -> Any:
        if (workers := WORKERS.get()) is None or not IS_JOB.get():
            return self.here(*arguments)
        if workers.share_memory:
            return workers.call_here(lambda: jax.block_until_ready(self.here(*arguments)))
        with self._lock:
            self._parcel = self._parcel or self._pack(arguments)
        leaves = workers.call(self._parcel, *jax.device_get(jax.tree.leaves(arguments)))
        return self.executable.out_tree.unflatten(leaves)


def compile_around(
    block: Block,
    build: Function,
    *examples: Any,
    static: tuple[Hashable, ...] = (),
    options: Options | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> Compiled:
    """Compile `build(function, *static, *arguments)`, where `function` runs the block.

    `build` must be a module-level function that reads nothing else, since it stands for itself in the key.
    `meanwhile` is called just before XLA compiles, if it must, to start work for other threads.
    """
    leaves, layout = jax.tree.flatten(examples)
    arguments = (
        layout,
        tuple((np.shape(leaf), np.result_type(getattr(leaf, "dtype", leaf))) for leaf in leaves),
    )
    options = _supported(options)
    use = build, static, arguments, runtime.on_accelerator(), frozenset(options.items())
    kept, devices = _kept.get(block, {}), runtime.sharding_devices()
    if (compiled := kept.get((use, devices))) is not None:
        return compiled
    block, folded = fold(block)
    structure = Structure(block)
    constants = [folded.get(value, value.constant) for value in structure.constants]
    splits = sharding.splits(block, constants)
    placed = list(map(_placed, constants, splits))
    key = structure.key, use, splits

    def whole(constants: list[Any], *arguments: Any) -> Any:
        function = with_invariants(block, dict(zip(structure.constants, constants, strict=True)))
        return build(function, *static, *arguments)

    def on_devices(placed: list[Any], *arguments: Any) -> Any:
        pairs = zip(placed, splits, strict=True)
        return whole([split.trimmed(array) if split else array for array, split in pairs], *arguments)

    def pack(arguments: Any) -> "Parcel":
        from ppl.core.workers import Parcel
        from ppl.program.shipping import portable

        return Parcel(portable(whole, constants, arguments, options))

    with _lock:
        executable = _cache.get(key)
    if executable is None:
        lowered = jax.jit(on_devices).lower(placed, *examples)
        meanwhile()
        executable = lowered.compile(options)
    with _lock:
        _cache[key] = executable
        _cache.move_to_end(key)
        if len(_cache) > MOST_CACHED:
            _cache.popitem(last=False)
    compiled = Compiled(executable, placed, any(splits), pack)
    if len(kept) < _MOST_KEPT:
        kept[use, devices] = compiled
    return compiled


def keep_code(block: Block) -> None:
    """Let what is compiled around a block live as long as it does. Its constants must never change."""
    with _lock:
        _kept.setdefault(block, {})


def release_code() -> None:
    """Let go of all that is kept so, and of its data on the device."""
    with _lock:
        everything = list(_kept.values())
    for kept in everything:
        kept.clear()


def _placed(constant: Any, split: sharding.Split | None) -> Any:
    """Constants go to the device once, though on a CPU small ones are quicker to pass than to put there."""
    if split:
        return split.placed(constant)
    return jax.device_put(constant) if constant.size > 256 or runtime.on_accelerator() else constant


def _supported(options: Options | None) -> dict[str, Any]:
    """The options, and where there is still a choice, the code generator that compiles sooner."""
    quicker = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return runtime.for_backend({**quicker, **runtime.USUAL_OPTIONS, **(options or {})})


def work(block: Block) -> int:
    """About how many elements one run computes."""
    total = 0
    for op in block.ops:
        repeats = op.params["length"] if op.name == "scan" else 1
        if op.name == "dot_general":  # a product's terms cost a fraction of an element each
            total += max(value.size for value in op.inputs) // 2
        total += sum(value.size for value in op.outputs) + repeats * sum(map(work, op.bodies))
    return total


def matrix_work(block: Block) -> int:
    """What its products of matrices and its factorisations cost beyond `work`, in the time of an element."""
    total = 0
    for op in block.ops:
        if op.name == "dot_general" and min(value.ndim for value in op.inputs) > 1:
            summed = math.prod(op.inputs[0].shape[axis] for axis in op.params["dimension_numbers"][0][0])
            total += op.outputs[0].size * summed // 5
        elif op.name in ("cholesky", "triangular_solve"):
            total += op.outputs[0].size * op.inputs[0].shape[-1] // 10
    return total


def _identity(function: Function, *inputs: Any) -> Any:
    return function(*inputs)


def compile_block(block: Block) -> Function:
    """The block as a compiled function of its inputs."""
    return compile_around(block, _identity, *(np.zeros(value.shape, value.dtype) for value in block.inputs))


def _mapped(function: Function, build: Function, static: Any, size: int, *inputs: Any) -> Any:
    return jax.vmap(partial(build, function, *static), axis_size=size)(*inputs)


def run_batched(
    block: Block,
    inputs: Sequence[Any],
    count: int,
    build: Function = _identity,
    static: tuple[Hashable, ...] = (),
    each: Callable[..., Any] = map,
) -> Any:
    """Run the block on each of `count` rows of its inputs, in bounded memory, and return NumPy arrays.

    `each` maps a function over the batches, and may use threads.
    """
    row_work = work(split_invariants(block)[1]) + sum(value.size for value in block.inputs) + 1
    batches = -(-count * row_work // BATCH_ELEMENTS)
    size = -(-count // batches)
    if size > 64:  # so that similar counts share their code
        size = -(-size // 2 ** (size.bit_length() - 3)) * 2 ** (size.bit_length() - 3)

    def batch(start: int) -> list[np.ndarray]:
        end = start + size
        rows = slice(start, end) if end <= count else np.minimum(np.arange(start, end), count - 1)
        return [
            np.asarray(array[rows], value.dtype) for array, value in zip(inputs, block.inputs, strict=True)
        ]

    is_light = count * row_work + work(block) < _LIGHT_WORK
    options = {"xla_backend_optimization_level": 0} if is_light else {}
    examples = (jax.ShapeDtypeStruct((size, *value.shape), value.dtype) for value in block.inputs)
    run = compile_around(block, _mapped, *examples, static=(build, static, size), options=options)
    outputs, layout = jax.tree.flatten(run.executable.out_info)
    results = [np.empty((count, *output.shape[1:]), output.dtype) for output in outputs]

    def fill(start: int) -> None:
        for result, part in zip(results, jax.tree.leaves(run.here(*batch(start))), strict=True):
            result[start : start + size] = np.asarray(part)[: count - start]

    list(each(fill, range(0, count, size)))
    return jax.tree.unflatten(layout, results)


def run_once(block: Block, inputs: Sequence[Any] = ()) -> list[np.ndarray]:
    """The block's outputs at one point. Constants cost no compilation."""
    if all(value.constant is not None for value in block.outputs):
        return [value.constant for value in block.outputs]
    return [rows[0] for rows in run_batched(block, [np.asarray(array)[None] for array in inputs], 1)]
