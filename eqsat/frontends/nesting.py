"""Takes apart and rebuilds nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any


def is_sequence(value: Any) -> bool:
    kind = type(value)
    return kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def containers(value: Any) -> Iterator[Any]:
    """The lists and dicts in `value`, each before those that it holds."""
    if type(value) in (list, dict):
        yield value
    for item in value.values() if type(value) is dict else value if is_sequence(value) else ():
        yield from containers(item)


def flatten(value: Any, leaf: Callable[[Any], Hashable]) -> tuple[Any, Any, Any]:
    """A hashable outline of `value`, in which whatever is not a container is `leaf` of it."""
    kind = type(value)
    if kind is dict:
        return dict, tuple(value), tuple([flatten(item, leaf) for item in value.values()])
    if is_sequence(value):
        return kind, None, tuple([flatten(item, leaf) for item in value])
    return None, None, leaf(value)


def rebuild(outline: Any, leaf: Callable[[Any], Any]) -> Any:
    """The containers of an outline, around `leaf` of each of its leaves, in the same order."""
    kind, keys, content = outline
    if kind is None:
        return leaf(content)
    items: Iterator[Any] = (rebuild(item, leaf) for item in content)
    return dict(zip(keys, items)) if kind is dict else getattr(kind, "_make", kind)(items)
