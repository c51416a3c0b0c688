"""Compiled kernels and their constants, which plans that differ in a few kernels can share."""

from __future__ import annotations

from collections.abc import Iterable
from weakref import WeakValueDictionary

import numpy as np

from eqsat.backends.native.module import Module
from eqsat.backends.native.slots import Packed, Slot
from eqsat.ir.interpreter import compute
from eqsat.ir.types import Array
from eqsat.loops.buffers import Buffer
from eqsat.loops.plan import Plan
from eqsat.runtime.jit import objects_of
from eqsat.support.threads import default_threads

_SAMPLES, _COMPARED = 257, 1 << 20
_packed: WeakValueDictionary[tuple[int, bytes], Array] = WeakValueDictionary()


class Code:
    def __init__(self, module: Module, is_trial: bool = False) -> None:
        """Trials stay out of the disk cache, from which they would push what is in use."""
        self.module, self.is_trial = module, is_trial
        self._objects: dict[str, list[bytes]] = {}
        self._constants: WeakValueDictionary[object, Array] = WeakValueDictionary()

    def objects_for(self, plan: Plan) -> tuple[bytes, ...]:
        self.module.add(plan)
        if new := [name for name in self.module.kernels.values() if name not in self._objects]:
            parts = self.module.parts(default_threads(), new)
            self._objects |= dict.fromkeys(new, objects_of(parts, not self.is_trial))
        launches = (self.module.launches.get(kernel) for kernel in plan.every_kernel)
        used = (self._objects[launch.function] for launch in launches if launch)
        return tuple(dict.fromkeys(code for objects in used for code in objects))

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
