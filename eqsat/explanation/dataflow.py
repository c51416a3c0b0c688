"""Draws a program as SVG: ops in layers from the top down, shaded by the kernel that runs them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from statistics import mean
from typing import NamedTuple

from eqsat.ir.expansion import expanded, ops_above
from eqsat.ir.graph import postorder
from eqsat.ir.regions import is_free
from eqsat.ir.tensor import Tensor, walk
from eqsat.loops.plan import Plan

_WIDTH, _HEIGHT, _COLUMN, _ROW, _MARGIN = 122, 36, 130, 56, 10
_LETTERS = 18
_WIDEST_LAYER = 6
"""A fuller layer spills into the one above, so that a large model scrolls in one direction."""
_SHADES = ["#bfdbfe", "#fde68a", "#bbf7d0", "#fbcfe8", "#ddd6fe", "#fed7aa", "#a5f3fc", "#d9f99d"]


@dataclass(eq=False)
class _Box:
    tensor: Tensor
    layer: int
    """Counted up from the results."""
    users: list[_Box] = field(default_factory=list)
    x: float = 0.0


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    shapes: str

    @property
    def svg(self) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {self.width} {self.height}" '
            f'width="{self.width}" font-family="sans-serif" text-anchor="middle">'
            f"{self.shapes}</svg>"
        )


class Link(NamedTuple):
    target: str
    forms: int


def shade(kernel: int) -> str:
    return _SHADES[kernel % len(_SHADES)]


def draw(
    roots: Sequence[Tensor],
    plan: Plan,
    lines: Mapping[Tensor, int],
    name: str,
    links: Mapping[Tensor, Link],
) -> Drawing:
    """The last op of kernel `k` has the id `{name}{k}`."""
    layers, kernels = _layers(roots), _kernels_of(plan, expanded(roots))
    boxes = [box for layer in reversed(layers) for box in layer]
    left = min((box.x for box in boxes), default=0)
    right = max((box.x for box in boxes), default=0)

    def corner(box: _Box) -> tuple[int, int]:
        x, y = round((box.x - left) * _COLUMN), (len(layers) - 1 - box.layer) * _ROW
        return _MARGIN + x, _MARGIN + y

    paths = []
    for box in boxes:
        for user in box.users:
            (x, y), (u, v) = corner(box), corner(user)
            x, y, u = x + _WIDTH // 2, y + _HEIGHT, u + _WIDTH // 2
            # A long edge bows out, so that it does not hide behind a column of ops.
            bow = _COLUMN * 3 // 4 * (v - y > _ROW and abs(x - u) < _WIDTH // 2)
            bow *= 1 if 2 * box.x <= left + right else -1
            paths.append(f"M{x} {y}C{x + bow} {y + 18} {u + bow} {v - 18} {u} {v}")
    shapes = [f'<path fill="none" stroke="#64748b" stroke-opacity=".7" d="{"".join(paths)}"/>']
    anchors = {k: box for box in boxes for k in kernels.get(box.tensor, ())}
    for box in boxes:
        own = kernels.get(box.tensor, [])
        ids = "".join(
            f'<rect id="{name}{k}" y="-160" height="1"/>' for k in own if anchors[k] is box
        )
        node = _node(box.tensor, own, lines.get(box.tensor), box.tensor in roots)
        if link := links.get(box.tensor):
            node = f'<a href="#{link.target}">{node}{_badge(link.forms) * (link.forms > 1)}</a>'
        shapes.append(f'<g transform="translate{corner(box)}">{node}{ids}</g>')
    width = round((right - left) * _COLUMN) + _WIDTH + 2 * _MARGIN
    return Drawing(width, _ROW * (len(layers) - 1) + _HEIGHT + 2 * _MARGIN, "".join(shapes))


def _layers(roots: Sequence[Tensor]) -> list[list[_Box]]:
    """Each op lies as near to its users as it can. A fill is drawn again beside each user."""
    layers: defaultdict[int, list[_Box]] = defaultdict(list)
    users: defaultdict[Tensor, list[_Box]] = defaultdict(list)
    order, plain = walk(roots), set[Tensor]()
    for x in order:
        if is_free(x) and plain.issuperset(x.operands):
            plain.add(x)
    for x in reversed(order):
        is_repeated = users[x] and x in plain
        for group in [[user] for user in users[x]] if is_repeated else [users[x]]:
            layer = max((user.layer + 1 for user in group), default=0)
            while len(layers[layer]) >= _WIDEST_LAYER:
                layer += 1
            layers[layer].append(box := _Box(x, layer, group))
            for operand in dict.fromkeys(x.operands):
                users[operand].append(box)
    ordered = [layers[k] for k in sorted(layers)]
    for members in ordered:
        _spread(members)
    return ordered


def _spread(layer: list[_Box]) -> None:
    """Put each op over its users, in their operands' order, and move overlapping ops apart."""

    def wish(box: _Box) -> float:
        places = (user.x + 0.01 * user.tensor.operands.index(box.tensor) for user in box.users)
        return mean(places) if box.users else 0.0

    wishes = {box: wish(box) for box in layer}
    layer.sort(key=wishes.__getitem__)
    edge = float("-inf")
    for box in layer:
        edge = box.x = max(wishes[box], edge + 1)
    drift = mean(box.x - wishes[box] for box in layer)
    limit = (_WIDEST_LAYER - 1) / 2
    for k, box in enumerate(layer):
        box.x = min(max(box.x - drift, k - limit), limit - (len(layer) - 1 - k))


def _kernels_of(plan: Plan, lowered: Mapping[Tensor, Tensor]) -> dict[Tensor, list[int]]:
    """The kernels that compute each op: back from what a kernel writes to what is in memory."""
    ops = set(walk(lowered.values()))
    written = [
        {
            buffer.tensor
            for buffer in (*kernel.writes, *(nest.store.buffer for nest in kernel.nests))
        }
        for kernel in plan.kernels
    ]
    for k, kernel in reversed(list(enumerate(plan.kernels))):
        if written[k].isdisjoint(ops):  # It does the first half of an op that the schedule split.
            readers = (j for j, r in enumerate(plan.kernels) if set(r.reads) & set(kernel.writes))
            written[k] = written[next(readers, k)]
    stored = set(plan.inputs).union(*written)
    found = defaultdict(list)
    for k, own in enumerate(written):
        for x in postorder(own, lambda x: (y for y in x.operands if y not in stored)):
            found[x].append(k)
    return {
        x: sorted({k for y in own for k in found[y]})
        for x, new in lowered.items()
        for own in [ops_above(new, [lowered[y] for y in x.operands])]
    }


def _node(x: Tensor, kernels: Sequence[int], line: int | None, is_result: bool) -> str:
    title, size = x.caption, str(x.type)
    tip = [x.label[:400], size, *([f"line {line}"] if line else [])]
    tip += [f"kernel {', '.join(map(str, kernels))}"] * bool(kernels)
    colour = shade(kernels[0]) if kernels else "#fff"
    tag = f"k{kernels[0]}{'+' * (len(kernels) > 1)} · " if kernels else ""
    return (
        f"<title>{escape(chr(10).join(tip))}</title>"
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6" stroke="#475569" '
        f'stroke-width="{2 if is_result else 0.6}" fill="{colour}"/>'
        f'<text x="{_WIDTH // 2}" y="15" font-size="12" fill="#0f172a">{_fitted(title)}</text>'
        f'<text x="{_WIDTH // 2}" y="29" font-size="10" fill="#475569">'
        f"{_fitted(tag + size, _LETTERS + 3)}</text>"
    )


def _badge(count: int) -> str:
    return (
        f'<circle cx="{_WIDTH - 4}" r="8" fill="#1d4ed8"/>'
        f'<text x="{_WIDTH - 4}" y="3" font-size="9" fill="#fff">{min(count, 999)}</text>'
    )


def _fitted(text: str, letters: int = _LETTERS) -> str:
    return escape(text if len(text) <= letters else text[: letters - 1] + "…")
