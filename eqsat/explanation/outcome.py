"""The values that an explanation reads. The optimizer's `Result` has them, and calls on us."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from eqsat.extraction.cost import CostModel
from eqsat.ir.program import Program
from eqsat.loops.plan import Plan
from eqsat.rewrite.egraph import EGraph, Firing


class KernelFigures(Protocol):
    @property
    def kind(self) -> str: ...
    @property
    def writes(self) -> Sequence[str]: ...
    @property
    def cost(self) -> float: ...


class Figures(Protocol):
    @property
    def kernels(self) -> Sequence[KernelFigures]: ...
    @property
    def flops(self) -> int | None: ...
    @property
    def cost(self) -> float: ...


class Report(Protocol):
    """As a string, it is the table of its figures."""

    @property
    def before(self) -> Figures: ...
    @property
    def after(self) -> Figures: ...
    @property
    def cost_unit(self) -> str: ...
    @property
    def rules_used(self) -> Mapping[str, int]: ...
    def tables(self) -> Sequence[Sequence[Sequence[str]]]: ...


class Outcome(Protocol):
    @property
    def program(self) -> Program: ...
    @property
    def plan(self) -> Plan: ...
    @property
    def report(self) -> Report: ...
    @property
    def egraph(self) -> EGraph: ...
    @property
    def derivation(self) -> Sequence[Firing]: ...
    @property
    def cost_model(self) -> str | CostModel: ...
