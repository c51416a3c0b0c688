"""Turns LLVM text into an object file, of which several may be made at once."""

from __future__ import annotations

import ctypes

from llvmlite import binding
from llvmlite.binding import ffi

AS_WRITTEN = "; not to be optimized"
"""A text that starts with this line compiles several times faster, to slower code."""
INLINES = "; to be inlined and optimized in full"
"""And one that starts with this takes twice as long. Its loops hold calls of small functions."""

# llvmlite's wrappers admit one thread at a time, though LLVM asks only that each has its context.
_run_passes = ffi.lib.LLVMPY_RunNewModulePassManager._cfn
_emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn


def target_machine(cpu: str, features: str, level: int = 2) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple().create_target_machine(
        cpu, features, level, jit=True
    )


class Compilation:
    """Only `run` is slow, and may have a thread. There, each further call would await the GIL."""

    def __init__(self, text: str, cpu: str, features: str) -> None:
        self._is_plain = text.startswith(AS_WRITTEN)
        self._machine = machine = target_machine(cpu, features, 0 if self._is_plain else 2)
        self._context = binding.create_context()  # The global one would keep every type for good.
        self._module = module = binding.parse_assembly(text, self._context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # The code is vectorized and unrolled already, and its invariants are out of its loops.
        options = binding.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        self._builder = binding.create_pass_builder(machine, options)
        if text.startswith(INLINES):
            self._passes = self._builder.getModulePassManager()
        else:
            self._passes = binding.create_new_module_pass_manager()
            self._passes.add_sroa_pass()
            self._passes.add_instruction_combine_pass()
            self._passes.add_simplify_cfg_pass()

    def run(self) -> None:
        if not self._is_plain:
            _run_passes(self._passes, self._module, self._builder)
        with ffi.OutputString() as problem:
            self._buffer = _emit(self._machine, self._module, 1, problem)
            if not self._buffer:
                raise RuntimeError(str(problem))

    def finish(self) -> bytes:
        """The object file. All else is freed."""
        lib, buffer = ffi.lib, self._buffer
        code = ctypes.string_at(lib.LLVMPY_GetBufferStart(buffer), lib.LLVMPY_GetBufferSize(buffer))
        lib.LLVMPY_DisposeMemoryBuffer(buffer)
        # llvmlite's own clean-up is hidden by a base class that does nothing, which leaks 90 kB.
        binding.NewPassManager._dispose(self._passes)
        self._passes.detach()
        self._module.close()
        self._context.close()
        return code
