"""Machine profiles: the rates that the roofline uses, as TOML files."""

from __future__ import annotations

import json
import math
import os
import tomllib
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from eqsat import Error

FORMAT_VERSION = 1
_BUILT_IN = Path(__file__).with_name("profiles")


@dataclass(frozen=True)
class Profile:
    """Rates are for the whole machine. Work whose rate is left out is free."""

    ops_per_second: float
    contraction_flops_per_second: float
    memory_bytes_per_second: float
    launch_seconds: float = 0.0
    accesses_per_second: float = math.inf
    scattered_per_second: float = math.inf
    contraction_outputs_per_second: float = math.inf
    cache_bytes: float = 0.0
    cache_bytes_per_second: float = math.inf
    fresh_bytes: float = 0.0
    fresh_bytes_per_second: float = math.inf
    overlap: float = 1.0
    name: str = ""
    math_flops_per_second: float = math.inf
    gathered_per_second: float = math.inf
    idle_lanes_per_second: float = math.inf
    idle_contraction_flops_per_second: float = math.inf
    contraction_loads_per_second: float = math.inf
    packed_per_second: float = math.inf
    runs_per_second: float = math.inf
    reread_bytes_per_second: float = math.inf
    strided_bytes_per_second: float = math.inf
    strided_memory_bytes_per_second: float = math.inf
    local_bytes_per_second: float = math.inf
    core_cache_bytes: float = math.inf
    hoisting: float = 0.0
    cores: int = 1
    sharing_seconds: float = 0.0
    call_seconds: float = 0.0

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if key == "name":
                continue
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if key.endswith("per_second") or key == "core_cache_bytes":
                wanted, is_valid = "above 0", is_number and value > 0
            elif key == "cores":
                wanted, is_valid = "that is whole and above 0", type(value) is int and value > 0
            elif key in ("overlap", "hoisting"):
                wanted, is_valid = "from 0 to 1", is_number and 0 <= value <= 1
            else:
                wanted, is_valid = "of 0 or more", is_number and 0 <= value < math.inf
            if not is_valid:
                raise Error(f"{key} must be a number {wanted}, not {value!r}")

    def to_toml(self) -> str:
        numbers = asdict(self)
        name = json.dumps(numbers.pop("name"), ensure_ascii=False)
        lines = [f"{key} = {value:.4g}" for key, value in numbers.items()]
        return "\n".join([f"version = {FORMAT_VERSION}", f"name = {name}", *lines, ""])


def read_profile(source: str | os.PathLike[str]) -> Profile:
    """A profile from its path, or a built-in one from its name."""
    built_in = {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}
    try:
        path = built_in.get(os.fspath(source), Path(source))
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Error(
            f"cannot read the profile {source}: {error.strerror}. "
            f"The built-in ones are: {', '.join(built_in)}"
        ) from None
    except ValueError as error:
        raise Error(f"{source}: not TOML in UTF-8: {error}") from None
    if "version" not in values:
        raise Error(f"{source}: a profile needs the line `version = {FORMAT_VERSION}`")
    if (version := values.pop("version")) != FORMAT_VERSION:
        raise Error(f"{source}: this eqsat reads `version = {FORMAT_VERSION}`, not {version!r}")
    keys = [field.name for field in fields(Profile)]
    if unknown := [key for key in values if key not in keys]:
        raise Error(f"{source}: there is no key {unknown[0]!r}. The keys are: {', '.join(keys)}")
    if missing := [key for key in keys[:3] if key not in values]:
        raise Error(f"{source}: a profile needs {', '.join(missing)}")
    try:
        return Profile(**values)
    except Error as error:
        raise Error(f"{source}: {error}") from None
