"""Checks the indices that eager PyTorch checks, where the lowered op would ignore a bad one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from eqsat.frontends.torch_graphs import arguments

_FROM_ZERO = {"index_add", "index_copy", "index_reduce", "scatter", "scatter_add", "scatter_reduce"}


def check_indices(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    name = op.overloadpacket.__name__ if hasattr(op, "overloadpacket") else ""
    if name == "index_put":
        for _, index, size in integer_indices(*args[:2]):
            require_within(index, -size, size, "index_put, as in x[index] = value")
    elif name in _FROM_ZERO or name == "index_fill":
        given = arguments(op, args, kwargs)
        size = given["self"].shape[given["dim"]] if given["self"].dim() else 1
        require_within(given["index"], 0 if name in _FROM_ZERO else -size, size, name)


def integer_indices(x: Any, indices: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """For each index that is no mask: its place in the list, itself, and the size of its axis."""
    axis = 0
    for k, index in enumerate(indices):
        is_mask = index is not None and index.dtype is torch.bool
        if index is not None and not is_mask:
            yield k, index, x.shape[axis]
        axis += index.dim() if is_mask else 1


def require_within(index: Any, start: Any, stop: Any, name: str) -> None:
    outside = (index < start) | (index >= stop)
    torch._assert_async(outside.sum() == 0, f"an index is out of bounds in {name}")
