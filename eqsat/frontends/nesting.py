"""Takes apart and rebuilds nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any


def flatten(value: Any, leaf: Callable[[Any], Hashable]) -> tuple[Any, Any, Any]:
    """A hashable outline of `value`, in which whatever is not a container is `leaf` of it."""
    kind = type(value)
    if kind is dict:
        return dict, tuple(value), tuple([flatten(item, leaf) for item in value.values()])
    if kind is list or kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return kind, None, tuple([flatten(item, leaf) for item in value])
    return None, None, leaf(value)


def rebuild(outline: Any, leaf: Callable[[Any], Any]) -> Any:
    """The containers of an outline, around `leaf` of each of its leaves, in the same order."""
    kind, keys, content = outline
    if kind is None:
        return leaf(content)
    items: Iterator[Any] = (rebuild(item, leaf) for item in content)
    return dict(zip(keys, items)) if kind is dict else getattr(kind, "_make", kind)(items)
