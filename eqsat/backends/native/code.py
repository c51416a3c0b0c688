"""Compiled kernels and their constants, which plans that differ in a few kernels can share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

import numpy as np

from eqsat.backends.native.module import Module, Part
from eqsat.backends.native.slots import Packed, Slot
from eqsat.ir.graph import postorder
from eqsat.ir.interpreter import compute
from eqsat.ir.types import Array
from eqsat.loops.buffers import Buffer
from eqsat.loops.plan import Plan
from eqsat.runtime.jit import Compiler, with_support

_SAMPLES, _COMPARED = 257, 1 << 20
_packed: WeakValueDictionary[tuple[int, bytes], Array] = WeakValueDictionary()


class Code:
    def __init__(self, module: Module, is_trial: bool = False) -> None:
        """Trials stay out of the disk cache, from which they would push what is in use."""
        self.module, self.is_trial = module, is_trial
        self._parts: dict[str, Part] = {}
        """The one that defines each function."""
        self._objects: dict[str, bytes] = {}
        self._constants: WeakValueDictionary[object, Array] = WeakValueDictionary()

    @contextmanager
    def compiling(self, plan: Plan) -> Iterator[None]:
        """Inside, the module knows the plan's kernels, and LLVM is at work on them."""
        with Compiler(cache=not self.is_trial) as compiler:
            for part in self.module.parts(plan):
                compiler.start(part.text)
                self._parts |= dict.fromkeys(part.defines, part)
            yield
            self._objects |= compiler.finish()

    def objects_for(self, plan: Plan) -> tuple[bytes, ...]:
        parts, launches = self._parts, self.module.launches
        kernels = (launches[kernel].function for kernel in plan.every_kernel if kernel in launches)
        used = postorder(kernels, lambda name: parts[name].calls)
        texts = dict.fromkeys(parts[name].text for name in used)
        return with_support([self._objects[text] for text in texts])

    def constants(self, slots: Iterable[Slot]) -> dict[Slot, Array]:
        """The arrays behind the slots that are constants. They last while the caller holds them."""
        keys: dict[Packed | Buffer, object] = {}
        for slot in slots:
            if isinstance(slot, Packed):
                keys[slot] = slot.source.tensor, slot.panels.layout
            elif isinstance(slot, Buffer) and slot.role == "constant":
                keys[slot] = slot.tensor
        found = {key: x for key in keys.values() if (x := self._constants.get(key)) is not None}
        new = {key: slot for slot, key in keys.items() if key not in found}
        tensors = [(s.source if isinstance(s, Packed) else s).tensor for s in new.values()]
        for (key, slot), value in zip(new.items(), compute(tensors)):
            if isinstance(slot, Packed):
                held = _shared(slot.panels.pack_constant(value))
            elif (held := np.require(value, requirements=["C"])).base is None:
                held = _shared(held)  # It was computed here, so its owner cannot change it.
            found[key] = self._constants[key] = held
        return {slot: found[key] for slot, key in keys.items()}


def _shared(packed: Array) -> Array:
    """An equal array that another function holds, if any does. Names could not tell that it is."""
    flat = packed.reshape(-1).view(np.uint8)
    other = _packed.setdefault((flat.size, flat[:: flat.size // _SAMPLES + 1].tobytes()), flat)
    pieces = (slice(k, k + _COMPARED) for k in range(0, flat.size, _COMPARED))
    is_equal = other is not flat and all(np.array_equal(flat[k], other[k]) for k in pieces)
    return other if is_equal else flat
