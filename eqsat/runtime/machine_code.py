"""Turns LLVM text into an object file. As a script, it does that from standard input to output.

The script imports llvmlite alone, so that it starts quickly.
"""

from __future__ import annotations

import sys

from llvmlite import binding

AS_WRITTEN = "; not to be optimized"
"""A text that starts with this line compiles several times faster, to slower code."""
INLINES = "; to be inlined and optimized in full"
"""And one that starts with this takes twice as long. Its loops hold calls of small functions."""


def target_machine(cpu: str, features: str, level: int = 2) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple().create_target_machine(
        cpu, features, level, jit=True
    )


def object_code(text: str, cpu: str, features: str) -> bytes:
    is_plain = text.startswith(AS_WRITTEN)
    machine = target_machine(cpu, features, 0 if is_plain else 2)
    # The global context would keep every constant and type for good.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if not is_plain:
            _optimize(module, machine, text.startswith(INLINES))
        return bytes(machine.emit_object(module))


def _optimize(module: binding.ModuleRef, machine: binding.TargetMachine, is_full: bool) -> None:
    # The code is vectorized and unrolled already, and its invariants are out of its loops.
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    builder = binding.create_pass_builder(machine, options)
    if is_full:
        passes = builder.getModulePassManager()
    else:
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    # llvmlite's own clean-up is hidden by a base class that does nothing, which leaks 90 kB.
    binding.NewPassManager._dispose(passes)
    passes.detach()


if __name__ == "__main__":
    sys.stdout.buffer.write(object_code(sys.stdin.read(), *sys.argv[1:]))
