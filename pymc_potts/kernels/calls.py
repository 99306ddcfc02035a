"""Kernels with their arguments bound, which compiled code can call without Python.

A sampler's cycle is assembled at run time, from the kernels and the PyTensor functions that its
model needs. Compiling each assembly would take minutes. Instead a :class:`Call` records a compiled
function's address and its arguments, and compiled code passes that record to :func:`run`. So a move
is compiled once for all models. A call may also wrap a Python function, which serves the models
that have no kernel, and exceptions pass through both kinds.

This relies on numba's calling convention, in which arrays and tuples are flattened into scalars.
"""

import inspect
import struct
from collections.abc import Callable
from functools import cache, partial, update_wrapper
from numbers import Integral
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pymc_potts.aliases import Array
from pymc_potts.jit import kernel

_WORD = ir.IntType(64)
# A record holds the address of its entry, the address of its function, and then the arguments.
_FUNCTION, _ARGUMENTS = 1, 2


class Call:
    """A compiled function and its arguments, which are arrays, numbers, calls or tuples of them.

    The arrays are not copied, so calls pass values to each other through the arrays that they
    share. The result is the function's, as a float, or 0 if that is not a number.
    """

    def __init__(self, function: Any, *arguments: Any, **named: Any) -> None:
        self._arguments = _signature(function.py_func).bind(*arguments, **named).arguments
        plain = {name: _as_plain(value) for name, value in self._arguments.items()}
        self._types = {name: numba.typeof(value) for name, value in plain.items()}
        self._function = function  # The machine code lives as long as this does.
        self._starts, words = {}, _addresses(function, tuple(self._types.values()))
        for name, value in plain.items():
            self._starts[name] = len(words)
            words += _as_words(value)
        self._record = np.array(words, np.int64)
        self.address = self._record.ctypes.data

    def update(self, **named: Any) -> None:
        """Replace some arguments by others of the same types."""
        for name, value in named.items():
            old = self._arguments[name]
            if value is old:
                continue
            plain = _as_plain(value)
            is_same_number = type(value) is type(old) and isinstance(value, int | float)
            if not is_same_number and numba.typeof(plain) != self._types[name]:
                raise TypeError(f"{name} must be {self._types[name]}, got {numba.typeof(plain)}.")
            words, start = _as_words(plain), self._starts[name]
            self._arguments[name], self._record[start : start + len(words)] = value, words

    def __call__(self) -> float:
        """Run the function, from Python."""
        return _run_from_python(self.address)

    def __reduce__(self) -> Any:
        """Refuse to be copied, since the addresses belong to one process."""
        raise TypeError("A Call cannot be pickled or copied. Bind its function again.")


_signature = cache(inspect.signature)


def routine(function: Callable[..., Any]) -> Callable[..., Call]:
    """Compile a function that is only ever bound: calling the result gives a :class:`Call`.

    It must not allocate. It compiles faster than a kernel, as it needs no wrapper for Python.
    """
    compiled = kernel(function)
    compiled.targetoptions.update(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
    return update_wrapper(partial(Call, compiled), function)


def _as_plain(value: Any) -> Any:
    """Replace each call by its address."""
    if isinstance(value, Call):
        return value.address
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(_as_plain, value))
    return value


def _as_words(value: Any) -> list[int]:
    """Flatten a value into the 64-bit words that numba passes for it."""
    if isinstance(value, np.ndarray):
        # The first two words name the array's owners. With none, numba counts no references.
        return [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
    if isinstance(value, tuple):
        return [word for part in value for word in _as_words(part)]
    if isinstance(value, float):
        return list(struct.unpack("q", struct.pack("d", value)))
    if isinstance(value, Integral | np.bool_):
        return [int(value)]
    raise TypeError(f"A Call cannot pass a {type(value).__name__}.")


def _addresses(function: Any, argument_types: tuple[Any, ...]) -> list[int]:
    """Compile a function for some types, and give the addresses that start its record."""
    function.compile(argument_types)
    compiled = function.overloads[argument_types]
    entry = _entry(compiled.target_context.call_conv, compiled.signature)
    return [entry, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)]


@cache
def _engine() -> Any:
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        opt=0, jit=True
    )
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@cache
def _entry(convention: Any, signature: Any) -> int:
    """Emit the code that calls a function of this signature with the arguments in a record."""
    module, name = ir.Module(), f"enter_{_entry.cache_info().misses}"
    entry = ir.Function(module, convention.get_function_type(types.float64, [types.int64]), name)
    builder, (result, error, address) = ir.IRBuilder(entry.append_basic_block()), entry.args
    record = builder.inttoptr(address, _WORD.as_pointer())

    def read(index: int, kind: Any) -> Any:
        word = builder.load(builder.gep(record, [_WORD(index)]))
        if isinstance(kind, ir.PointerType):
            return builder.inttoptr(word, kind)
        return (builder.trunc if isinstance(kind, ir.IntType) else builder.bitcast)(word, kind)

    function_type = convention.get_function_type(signature.return_type, signature.args)
    returned = builder.alloca(function_type.args[0].pointee)
    arguments = [read(index, kind) for index, kind in enumerate(function_type.args[2:], _ARGUMENTS)]
    function = read(_FUNCTION, function_type.as_pointer())
    status = builder.call(function, [returned, error, *arguments])
    value = ir.DoubleType()(0)
    if signature.return_type == types.float64:
        value = builder.load(returned)
    elif isinstance(signature.return_type, types.Integer | types.Boolean):
        value = builder.sitofp(builder.load(returned), ir.DoubleType())
    builder.store(value, result)
    builder.ret(status)
    _engine().add_module(llvm.parse_assembly(str(module)))
    _engine().finalize_object()
    return _engine().get_function_address(name)


@intrinsic
def run(_: Any, call: Any) -> Any:
    """Run a call from compiled code, and give its result."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention = context.call_conv
        entry_type = convention.get_function_type(types.float64, [types.int64])
        entry = builder.load(builder.inttoptr(args[0], entry_type.as_pointer().as_pointer()))
        status, value = convention.call_function(builder, entry, types.float64, [types.int64], args)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    return types.float64(types.int64), generate


@kernel
def _run_from_python(call: int) -> float:
    return run(call)


@intrinsic
def _call_object(_: Any, identity: Any) -> Any:
    """Call the Python object with some ``id``, which returns a float."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        result = python.call_function_objargs(builder.inttoptr(args[0], python.pyobj), ())
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            python.gil_release(lock)
            context.call_conv.return_exc(builder)
        value = python.float_as_double(result)
        python.decref(result)
        python.gil_release(lock)
        return value

    return types.float64(types.int64), generate


@routine
def _callback(identity: int) -> float:
    return _call_object(identity)


def callback(function: Callable[[], Any]) -> Call:
    """Let compiled code call a Python function. A result that is not a number counts as 0."""

    def as_float() -> float:
        result = function()
        return float(result) if isinstance(result, int | float) else 0.0

    return _keeping(_callback(id(as_float)), as_float)


def _keeping(call: Call, referents: Any) -> Call:
    """Keep alive some objects that a call knows only by their addresses."""
    vars(call)["referents"] = referents
    return call


@cache
def interruption() -> Call:
    """Give a call that lets Ctrl-C stop a long loop. Python handles signals only while it runs."""
    return callback(lambda: None)


@routine
def _in_order(calls: Array) -> float:
    result = 0.0
    for index in range(calls.size):
        result = run(calls[index])
    return result


def in_order(*calls: Call | None) -> Call:
    """Join some calls into one, whose result is the last one's. ``None`` stands for no call."""
    present = [call for call in calls if call is not None]
    if len(present) == 1:
        return present[0]
    return _keeping(_in_order(np.array([call.address for call in present], np.int64)), present)


@routine
def either(condition: Array, chosen: int, otherwise: int) -> float:
    """Run one of two calls, by the one value of a boolean array."""
    return run(chosen if condition[0] else otherwise)


@routine
def _repeat(call: int, counts: Array) -> None:
    n_runs, n_turns = counts[0], counts[1]
    counts[2] += n_runs
    while counts[2] >= n_turns:
        counts[2] -= n_turns
        run(call)


class Repeated:
    """A call that runs another some number of times, which can be changed."""

    def __init__(self, call: Call, n_runs: int = 0) -> None:
        self._counts = np.array([n_runs, 1, 0])  # The last is the credit towards the next run.
        self.call = _repeat(call, self._counts)

    def spread(self, n_runs: int, n_turns: int = 1) -> None:
        """Spread ``n_runs`` evenly over each ``n_turns`` calls, starting with the first."""
        self._counts[:] = n_runs, n_turns, n_turns - 1
