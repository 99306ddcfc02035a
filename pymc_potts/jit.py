"""The decorators that compile every kernel.

A first run waits for the compiler, so they leave out the work that numba does by default and that
no kernel needs.
"""

import gc
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from filelock import FileLock
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox
from numba.np.arrayobj import _empty_nd_impl, _parse_shape


@cache
def source_stamp() -> str:
    """Hash every file whose code or constants can end up inside another file's kernel."""
    package = Path(__file__).parent
    files = sorted([Path(__file__), *package.glob("graph/*.py"), *package.glob("kernels/**/*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class _OptionalCache(FunctionCache):
    """numba's disk cache, changed so that a full disk or a damaged file only causes a recompile."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba stamps a kernel by its own file alone, so an upgraded helper would go unnoticed.
        self._cache_file._source_stamp = (self._cache_file._source_stamp, source_stamp())

    def _lock(self) -> FileLock:
        """Lock the cache against other processes.

        If two wrote at once, the index could point to the code of another signature.
        """
        self._impl.locator.ensure_cache_path()
        return FileLock(Path(self.cache_path, "kernels.lock"))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            with self._lock():
                return super().load_overload(sig, target_context)
        except Exception:  # a truncated file can fail in any way
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError), self._lock():
            super().save_overload(sig, data)


class _UnrolledLibrary(JITCodeLibrary):
    """A kernel's code, which gets all of numba's optimisation except in its wrapper for Python."""

    def add_ir_module(self, ir_module: Any) -> None:
        # The wrapper only unpacks the arguments, so optimising it gains nothing.
        if ir_module.name == "wrapper":
            for function in ir_module.functions:
                if not function.is_declaration:
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(ir_module)


class _KernelLibrary(_UnrolledLibrary):
    """A kernel's code, which LLVM optimises once and does not unroll."""

    def _optimize_functions(self, ll_module: Any) -> None:
        """Leave the functions to the passes over the whole module, which repeat this work."""
        ll_module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.slp_vectorization = True, False
        options.loop_unrolling = False
        builder = llvm.create_pass_builder(self.codegen._tm, options)
        # Reference counts in a loop would keep it from being vectorised, so they are pruned first.
        pruning = llvm.create_new_module_pass_manager()
        pruning.add_always_inliner_pass()
        pruning.add_sroa_pass()
        pruning.add_instruction_combine_pass()
        pruning.add_simplify_cfg_pass()
        pruning.add_refprune_pass()
        pruning.run(self._final_module, builder)
        builder = llvm.create_pass_builder(self.codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _HelperLibrary(JITCodeLibrary):
    """A helper's code. It runs only inside kernels, which optimise it and make its machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # This keeps a copy, which is what kernels link to.
        for function in self.get_defined_functions():
            function.linkage = "available_externally"  # LLVM emits nothing for such a function.
        super()._finalize_final_module()


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the collector, which would walk the compiler's many objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _compiled(function: Callable[..., Any], library: type[JITCodeLibrary], **options: Any) -> Any:
    """Compile a function on first use, into one of the kinds of library above."""

    class Pipeline(Compiler):
        @_without_garbage_collection()
        def compile_extra(self, func: Callable[..., Any]) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), func.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(func)

    options |= {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": Pipeline}
    return numba.njit(**options)(function)


def kernel(function: Callable[..., Any], library: type[JITCodeLibrary] = _KernelLibrary) -> Any:
    """Compile a function that releases the GIL and is cached on disk."""
    compiled = _compiled(function, library, nogil=True)
    with suppress(RuntimeError):  # raised when no folder is writable
        compiled._cache = _OptionalCache(function)
    return compiled


def unrolled_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel with all of numba's optimisation, such as unrolling. It takes longer."""
    return kernel(function, _UnrolledLibrary)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper that is inlined into each kernel that calls it. It must not allocate."""
    # Turning off numba's runtime removes reference counting, whose atomic operations stall threads.
    options = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    helper = _compiled(function, _HelperLibrary, **options)
    # numba would compile the helper again for each constant that it is called with.
    template = helper.get_call_template
    helper.get_call_template = lambda args, kws: template(tuple(map(types.unliteral, args)), kws)
    return helper


def _allocator(zeroed: bool) -> Any:
    """Define the kernels' version of ``np.empty`` or ``np.zeros``.

    For NumPy's own, numba compiles up to three functions for each dtype and number of axes.
    """

    @intrinsic
    def allocate(_: Any, shape: Any, dtype: Any = None) -> Any:
        ndim = len(shape) if isinstance(shape, types.BaseTuple) else 1
        array_type = types.Array(getattr(dtype, "instance_type", types.float64), ndim, "C")

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            lengths = _parse_shape(context, builder, shape, args[0])
            array = _empty_nd_impl(context, builder, array_type, lengths)
            if zeroed:
                cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
            return array._getvalue()

        return array_type(shape, dtype or types.none), generate

    return allocate


empty, zeros = _allocator(zeroed=False), _allocator(zeroed=True)


class _BorrowedArrays(types.NamedTuple):
    """numba's type for the classes of :func:`borrowed`."""


register_model(_BorrowedArrays)(models.TupleModel)


@unbox(_BorrowedArrays)
def _borrow_arrays(kind: _BorrowedArrays, value: Any, c: Any) -> Any:
    python = c.context.subtarget(enable_nrt=False).get_python_api(c.builder)
    arrays = cgutils.alloca_once(c.builder, c.context.get_value_type(kind))
    for index in range(len(kind)):
        array = c.builder.bitcast(cgutils.gep_inbounds(c.builder, arrays, 0, index), python.voidptr)
        python.numba_array_adaptor(python.tuple_getitem(value, index), array)
    return NativeValue(c.builder.load(arrays))


def borrowed[T: type](cls: T) -> T:
    """Let kernels take a named tuple of arrays without counting references to them.

    That shortens each call, and the code to compile. A kernel must not keep or return the arrays.
    """

    @typeof_impl.register(cls)
    def _(value: Any, context: Any) -> Any:
        fields = [typeof_impl(field, context) for field in value]
        are_arrays = all(isinstance(field, types.Array) for field in fields)
        return _BorrowedArrays(fields, cls) if are_arrays else None

    return cls


def assembly(code: str) -> str:
    """Translate LLVM code for the processor that numba compiles for."""
    machine = cpu_target.target_context.codegen()._tm
    return str(machine.emit_assembly(llvm.parse_assembly(code)))


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C raise KeyboardInterrupt from a kernel that returns a tuple of arrays.

    numba wraps an interrupt that arrives while it builds the tuple in a SystemError.
    """
    try:
        yield
    except SystemError as error:
        cause = error.__cause__ or error.__context__
        while cause is not None:
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            cause = cause.__cause__ or cause.__context__
        raise
