"""A plan: the kernels that compute some tensors, free of any back end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from types import MappingProxyType

from eqsat.ir import sizes
from eqsat.ir.index_limits import exact_operands
from eqsat.ir.sizes import Size
from eqsat.ir.tensor import Tensor
from eqsat.ir.work import Work
from eqsat.loops.arena import Arena, homes, needs, place_temporaries, workspace
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import Kernel, flattened
from eqsat.loops.printer import kernel_lines
from eqsat.loops.values import Holds


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    kernels: tuple[Kernel, ...]
    inputs: Mapping[Tensor, Buffer]
    """The arguments, and the constants, which are computed once before any call."""
    results: tuple[Buffer, ...]
    ops: int
    vector_bits: int
    shares_arena: bool = False
    """Scratch takes the gaps between temporaries, and so does not stay in its core's cache."""
    dot_products: tuple[str, ...] = ()
    """The target's instructions for narrow types."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", MappingProxyType(dict(self.inputs)))

    def __reduce__(self) -> tuple[object, ...]:
        rest = self.results, self.ops, self.vector_bits, self.shares_arena, self.dot_products
        return Plan, (self.kernels, dict(self.inputs), *rest)

    def __repr__(self) -> str:
        return f"<Plan: {len(self.kernels)} kernels>"

    def __str__(self) -> str:
        return "\n\n".join(
            "\n  ".join([f"kernel {kernel.name}: {kernel.summary}", *kernel_lines(kernel)])
            for kernel in self.kernels
        )

    @cached_property
    def work(self) -> Work:
        each = [kernel.work for kernel in self.kernels]
        total = sum((replace(work, tensor_ops=()) for work in each), Work())
        return replace(total, ops=self.ops, tensor_ops=tuple(chain(*(w.tensor_ops for w in each))))

    @cached_property
    def every_kernel(self) -> tuple[Kernel, ...]:
        """Those of bodies too, as `flattened` gives them."""
        return tuple(flattened(self.kernels))

    @cached_property
    def homes(self) -> dict[Buffer, Buffer]:
        return homes(self.every_kernel)

    @cached_property
    def is_static(self) -> bool:
        for flow in filter(None, (kernel.flow for kernel in self.every_kernel)):
            if flow.form.kind != "Let" and (
                flow.bodies[1:] or not isinstance(flow.form.count, int)
            ):
                return False
        loops = (v for kernel in self.every_kernel for nest in kernel.nests for v in nest.all_loops)
        called = (b for k in self.every_kernel if k.call for b in (*k.call.operands, k.call.result))
        return all(sizes.loops(v.extent) == sizes.symbols(v.extent) for v in loops) and all(
            buffer.tensor.type.is_static for buffer in called
        )

    @property
    def exact_sizes(self) -> set[Size]:
        """What must not wrap: loop bounds, tests, and the operands of divisions."""
        found: set[Size] = set()
        for nest in (nest for kernel in self.every_kernel for nest in kernel.nests):
            tested = [n for loop in nest.all_loops for n in loop.range]
            tested += [guard for access in nest.loads for guard in access.guards]
            tested += [test for s in nest.scalars if isinstance(s, Holds) for test in s.conditions]
            found |= {*tested, *exact_operands(tested + nest.expressions)}
        forms = [kernel.flow.form for kernel in self.every_kernel if kernel.flow]
        tested = [form.count or 0 for form in forms]
        tested += [check.condition for form in forms for check in form.checks]
        return found | {*tested, *exact_operands(tested)}

    @cached_property
    def arena(self) -> Arena:
        return place_temporaries(self.every_kernel, sizes.estimate)

    @property
    def scratch_bytes(self) -> int:
        """What each thread needs for the buffers that never leave a kernel."""
        return max((sizes.estimate(k.scratch_offsets[-1]) for k in self.every_kernel), default=0)

    def temporary_bytes(self, threads: int) -> int:
        """The peak memory of a call beyond arguments, constants and results."""
        memory, _ = needs(self.every_kernel, self.shares_arena)
        return workspace(memory, sizes.estimate, threads).size
