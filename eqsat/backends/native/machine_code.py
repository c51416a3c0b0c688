"""Turns LLVM text into an object file. As a script, it does that from standard input to output.

The script imports llvmlite alone, so that it starts quickly.
"""

from __future__ import annotations

import sys

from llvmlite import binding


def target_machine(cpu: str, features: str) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple().create_target_machine(cpu, features, 2, jit=True)


def object_code(text: str, cpu: str, features: str) -> bytes:
    machine, module = target_machine(cpu, features), binding.parse_assembly(text)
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
    return bytes(machine.emit_object(module))


if __name__ == "__main__":
    sys.stdout.buffer.write(object_code(sys.stdin.read(), *sys.argv[1:]))
