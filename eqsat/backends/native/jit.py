"""Turns LLVM text into machine code in this process, through the disk cache."""

from __future__ import annotations

import threading

from llvmlite import binding

from eqsat import cache
from eqsat.backends.native.tiles import host

_lock = threading.Lock()


def _machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_default_triple()
    return target.create_target_machine(host().cpu, host().features, opt=2, jit=True)


def optimized(text: str, machine: binding.TargetMachine) -> binding.ModuleRef:
    module = binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The code is vectorized, unrolled and free of repeats already. LLVM's own -O1 makes it no
    # faster than these few passes do, and takes four times as long.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_ipsccp_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    passes.run(module, binding.create_pass_builder(machine, options))
    return module


class Library:
    """Loaded code, which lives as long as this object."""

    def __init__(self, text: str) -> None:
        with _lock:
            machine = _machine()
            key = ("object", text, repr(host()), repr(binding.llvm_version_info))
            code = cache.cached(key, lambda: machine.emit_object(optimized(text, machine)))
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
