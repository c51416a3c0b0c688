"""The figures of an optimization, before and after."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from eqsat.extraction.cost import CostModel
from eqsat.loops.plan import Plan
from eqsat.schedule.schedule import Schedule
from eqsat.schedule.target import default_threads

PLAN_FORMAT_VERSION = 1


@dataclass(frozen=True)
class KernelFigures:
    kind: str
    writes: list[str]
    cost: float
    flops: int | None
    bytes_moved: int | None


@dataclass(frozen=True)
class Figures:
    """A plan's totals. One that depends on a dynamic size is None; costs take such sizes as 128."""

    kernels: list[KernelFigures]
    cost: float
    flops: int | None
    contraction_flops: int | None
    bytes_moved: int | None
    temporary_bytes: int | None

    @staticmethod
    def of(plan: Plan, model: CostModel) -> Figures:
        def exact(value: int) -> int | None:
            return value if plan.is_static else None

        kernels = [
            KernelFigures(
                kernel.kind,
                [str(buffer.tensor.type) for buffer in kernel.writes],
                float(model.cost(kernel.work)),
                exact(kernel.work.total_flops),
                exact(kernel.work.bytes_moved),
            )
            for kernel in plan.kernels
        ]
        work, temporary = plan.work, plan.temporary_bytes(default_threads())
        totals = (work.total_flops, work.contraction_flops, work.bytes_moved, temporary)
        return Figures(kernels, float(model.plan_cost(plan)), *map(exact, totals))


@dataclass(frozen=True)
class Report:
    before: Figures
    after: Figures
    cost_unit: str
    stop_reason: str
    rules_used: Mapping[str, int]
    fell_back: bool
    """The input was kept, because what was extracted was worse."""
    extracted_cost: float
    """The plan cost of the extractor's own answer."""
    optimal: bool
    """The extractor proved its answer the best under the additive model."""
    classes: int
    nodes: int
    saturation_seconds: float
    extraction_seconds: float
    schedule: Schedule | None = None
    """The schedule of the plan after."""

    def to_json(self) -> dict[str, Any]:
        """What `eqsat plan --json` prints."""
        fields = asdict(replace(self, schedule=None))
        fields["schedule"] = self.schedule and self.schedule.to_json()
        return {"version": PLAN_FORMAT_VERSION, **fields.pop("after"), **fields}

    def __str__(self) -> str:
        rows = [("", "before", "after", "")]
        for label, unit, old, new in [
            ("kernels", "", len(self.before.kernels), len(self.after.kernels)),
            ("cost", self.cost_unit, self.before.cost, self.after.cost),
            ("arithmetic", "flop", self.before.flops, self.after.flops),
            ("memory moved", "B", self.before.bytes_moved, self.after.bytes_moved),
            ("temporaries", "B", self.before.temporary_bytes, self.after.temporary_bytes),
        ]:
            change = f"{new / old - 1:+.0%}" if old and new is not None and new != old else ""
            rows.append((label, quantity(old, unit), quantity(new, unit), change))
        lines = [f"{a:<13}{b:>13}{c:>13}{d:>8}".rstrip() for a, b, c, d in rows]
        used = ", ".join(f"{name} ({count})" for name, count in self.rules_used.items())
        lines += ["", f"e-graph: {self.nodes:,} nodes, {self.stop_reason.replace('_', ' ')}"]
        lines.append("rules:   " + (used or "none; the input was kept"))
        return "\n".join(lines)


def quantity(value: float | None, unit: str) -> str:
    """A figure to three digits, with a metric prefix."""
    if value is None:
        return "dynamic"
    if not unit:
        return f"{value:,.6g}" if value < 1e6 else f"{value:.3g}"
    for scale, prefix in [
        (1e12, "T"),
        (1e9, "G"),
        (1e6, "M"),
        (1e3, "k"),
        (1, ""),
        (1e-3, "m"),
        (1e-6, "u"),
        (1e-9, "n"),
    ]:
        if value >= scale * 0.9995:
            return f"{value / scale:.3g} {prefix}{unit}"
    return f"0 {unit}"
