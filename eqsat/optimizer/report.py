"""The figures of an optimization: op by op, fused with no rules, and optimized."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from eqsat.explanation.growth import RuleGrowth, stop_text
from eqsat.optimizer.figures import Figures, MlirFigures, OpByOp
from eqsat.schedule.schedule import Schedule
from eqsat.support.quantities import quantity

PLAN_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Report:
    before: Figures
    """Of the input, fused with no rules."""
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
    mlir_before: MlirFigures | None = None
    mlir_after: MlirFigures | None = None
    _op_by_op: OpByOp | None = field(default=None, repr=False, compare=False)
    grown_by: tuple[RuleGrowth, ...] = field(default=(), compare=False)
    """Where a limit ended saturation, the rules with most of the new e-nodes or of the time."""

    @property
    def op_by_op(self) -> Figures | None:
        """Of the input, with each op but the views as a kernel. A `Result`'s report has them."""
        return self._op_by_op.figures if self._op_by_op else None

    def to_json(self) -> dict[str, Any]:
        """What `eqsat plan --json` prints."""
        fields = asdict(replace(self, schedule=None, _op_by_op=None))
        del fields["_op_by_op"]
        fields["op_by_op"] = self.op_by_op and asdict(self.op_by_op)
        fields["schedule"] = self.schedule and self.schedule.to_json()
        return {"version": PLAN_FORMAT_VERSION, **fields.pop("after"), **fields}

    def tables(self) -> list[list[list[str]]]:
        """The cells of the plans' table and of the MLIR's. The first row of each is its head."""
        named = {"op by op": self.op_by_op, "fused, no rules": self.before, "optimized": self.after}
        columns = {name: figures for name, figures in named.items() if figures}
        plans = columns.values()
        running = [
            ["", *columns, ""],
            _row("kernels", "", [len(plan.kernels) for plan in plans]),
            _row("cost", self.cost_unit, [plan.cost for plan in plans]),
            _row("arithmetic", "flop", [plan.flops for plan in plans]),
            _row("memory moved", "B", [plan.bytes_moved for plan in plans]),
            _row("temporaries", "B", [plan.temporary_bytes for plan in plans]),
        ]
        if not (self.mlir_before and self.mlir_after):
            return [running]
        texts = self.mlir_before, self.mlir_after
        written = [
            ["the MLIR, compiled without fusion", "input", "optimized", ""],
            _row("memory written", "B", [text.bytes_written for text in texts]),
            _row("reshapes between ops", "", [text.reshapes_between_ops for text in texts]),
            _row("loops of one step", "", [text.unit_loops for text in texts]),
            _row("ops", "", [text.ops for text in texts]),
        ]
        return [running, written]

    def __str__(self) -> str:
        lines = []
        for table in self.tables():
            for label, *others, old, new, change in table:
                first = "".join(others)
                lines.append(f"{label}{first:>{33 - len(label)}}{old:>17}{new:>12}{change:>13}")
            lines.append("")
        if stopped := stop_text(self.stop_reason, self.grown_by):
            lines += [stopped, ""]
        used = ", ".join(f"{name} ({count})" for name, count in self.rules_used.items())
        lines.append(f"e-graph: {self.nodes:,} nodes, {self.stop_reason.replace('_', ' ')}")
        lines.append("rules:   " + (used or "none; the input was kept"))
        return "\n".join(map(str.rstrip, lines))


def _row(label: str, unit: str, values: Sequence[float | None]) -> list[str]:
    return [label, *(quantity(value, unit) for value in values), _change(*values[-2:])]


def _change(old: float | None, new: float | None) -> str:
    if not old or new is None or new == old:
        return ""
    # A percentage would show every large gain as -99% or -100%.
    return f"{old / new:,.0f}x less" if 0 < 10 * new <= old else f"{new / old - 1:+.0%}"
