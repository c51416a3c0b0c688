"""Runs a jit function in plain numpy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from eqsat.frontends.nesting import containers, flatten, rebuild
from eqsat.frontends.state.holders import container
from eqsat.frontends.state.stores import Store


def on_copies(function: Callable[..., Any], args: Sequence[Any], named: dict[str, Any]) -> Any:
    """As in a compiled call, the caller's lists and dicts change, and its arrays do not."""
    leaves: list[Any] = []
    flatten(given := (*args, *named.values()), leaves.append)
    copies = _copies([x for x in leaves if isinstance(x, np.ndarray)])
    values = rebuild(flatten(given, lambda x: copies.get(id(x), x)), lambda x: x)
    pairs = [(x, container(y)) for x, y in zip(containers(given), containers(values))]
    result = function(*values[: len(args)], **dict(zip(named, values[len(args) :])))
    returned = set(map(id, containers(result))) if pairs else ()
    for original, holder in pairs:
        if id(holder.owner) not in returned and (changes := holder.changes()):
            store, stored = Store.of(holder, changes)
            store.apply(container(original), stored)
    return result


def _copies(arrays: Sequence[Any]) -> dict[int, Any]:
    """By `id`. Those that share memory have copies that do."""
    groups: list[tuple[int, int, list[Any]]] = []
    for x in sorted({id(x): x for x in arrays}.values(), key=byte_bounds):
        low, high = byte_bounds(x)
        is_simple = type(x) is np.ndarray and x.size and not x.dtype.hasobject
        if is_simple and groups and low < groups[-1][1]:
            start, end, members = groups.pop()
            groups.append((start, max(end, high), [*members, x]))
        else:
            groups.insert(len(groups) if is_simple else 0, (low, high if is_simple else low, [x]))
    copies = {id(members[0]): members[0].copy("K") for _, _, members in groups if not members[1:]}
    for low, high, members in (group for group in groups if group[2][1:]):
        buffer = np.empty(high - low, np.uint8)
        for x in members:
            copies[id(x)] = np.ndarray(x.shape, x.dtype, buffer, x.ctypes.data - low, x.strides)
            copies[id(x)][...] = x
    return copies
