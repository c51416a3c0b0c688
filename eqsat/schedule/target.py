"""What schedules know about a machine."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from eqsat.support.errors import Error
from eqsat.support.threads import default_threads

_DOT_PRODUCTS = ("avxvnni", "avx512vnni", "avx512bf16", "amx-int8", "amx-bf16", "dotprod", "i8mm")
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@dataclass(frozen=True)
class Target:
    vector_bits: int = 256
    registers: int = 16
    """Vector registers."""
    cache_bytes: int = 512 << 10
    """The largest cache that a core has to itself."""
    shared_cache_bytes: int = 32 << 20
    cores: int = 1
    dot_products: tuple[str, ...] = ()
    """The instructions that sum products of narrow types, by LLVM's names for them."""
    launch_ops: int = 1 << 15
    """About as many scalar ops as run in the time that one more kernel takes."""

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if key == "dot_products":
                if not isinstance(value, tuple) or not all(isinstance(x, str) for x in value):
                    raise Error(f"the target's {key} must be a list of names, not {value!r}")
            elif type(value) is not int or not 0 < value < 1 << 48:
                raise Error(f"the target's {key} must be a whole number above 0, not {value!r}")
        if self.vector_bits not in (128, 256, 512):
            raise Error(f"the target's vector_bits must be 128, 256 or 512, not {self.vector_bits}")
        if self.registers < 8:
            raise Error(f"the target needs 8 registers or more, not {self.registers}")

    @staticmethod
    def host() -> Target:
        """This machine, with the cores that the process may use."""
        return replace(_processor(), cores=default_threads())

    @property
    def lanes(self) -> int:
        """How many 32-bit elements a vector holds."""
        return self.vector_bits // 32


@cache
def _processor() -> Target:
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    bits = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
    caches = {
        (path.parent / "level").read_text().strip(): int(path.read_text().strip("K\n")) << 10
        for path in _CACHES.glob("index*/size")
    }
    return Target(
        vector_bits=bits,
        registers=32 if bits == 512 or not features.get("sse2") else 16,
        cache_bytes=caches.get("2") or Target.cache_bytes,
        shared_cache_bytes=caches.get("3") or Target.shared_cache_bytes,
        dot_products=tuple(name for name in _DOT_PRODUCTS if features.get(name)),
    )
