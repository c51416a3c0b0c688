"""Compares what eqsat gives for a formula with numpy's answer, and e-nodes with one another."""

from dataclasses import replace

import numpy as np

import eqsat
from eqsat.checking.compare import as_tuple

from ..checks import (
    LIMITS,
    assert_agrees,
    assert_boxes_fit,
    assert_classes_agree,
    check_extraction,
    node_evaluator,
    stage,
)
from ..scalars import real
from .formula import largest

SHAKE = 128
"""How many ulp a shaken value moves: a random shake must outweigh the worst rounding."""
SHAKES = 3


def traced(formula):
    names = dict(formula.captured)
    exec(compile(formula.case.text, "<formula>", "exec"), names)
    with np.errstate(all="ignore"):  # numpy itself runs the lines that use only constants.
        program = eqsat.jit(names["f"]).trace(*formula.case.arguments)
    return program.assume(formula.facts)


def check_formula(formula, random, share=0.3):
    """Gives the share of their time limits that saturation and extraction took together."""
    case = formula.case
    with stage("reference"):
        program = traced(formula)
        assert_agrees(answers := as_tuple(eqsat.evaluate(program, *case.arguments)), case)
    if formula.numerics == "strict" and not formula.rounds:
        # The reference has the signs of the zeros, which `strict` must keep.
        results = [replace(x, array=y, slack=0) for x, y in zip(case.results, answers)]
        case = case._replace(results=results)
    egraph = checked_egraph(program, formula)
    return check_extraction(program, egraph, case, random, share=share)


def checked_egraph(program, formula, rules="default"):
    with stage("saturation"):
        egraph = eqsat.saturate(program, rules, formula.numerics, **LIMITS)
    with stage("e-classes"):
        assert_boxes_fit(egraph, formula.case.arguments)
        allowed = [None if formula.numerics == "strict" else 0] * len(egraph.classes)
        if formula.rounds:
            allowed = rounding_errors(egraph, formula.case.arguments)
        assert_classes_agree(egraph, formula.case.arguments, lambda eclass, _: allowed[eclass])
    return egraph


def rounding_errors(egraph, arguments):
    """How far rounding can part the e-nodes of each class.

    A class that a rule made has no line of the formula to bound it. So every float of every class
    is shaken, as rounding would, and the e-node that moves most sets the bound.
    """
    evaluate, data = node_evaluator(egraph, arguments), np.random.default_rng(0)
    values = []
    for nodes in egraph.classes:
        values.append(evaluate(nodes[0], values))
    inexact = [k for k, x in enumerate(values) if x is not None and x.dtype.kind == "f"]
    still = {node: evaluate(node, values) for k in inexact for node in egraph.classes[k]}
    errors = [0.0] * len(values)

    def move(k, shaken):
        known = (x for x in egraph.classes[k] if still[x] is not None)
        moves = (real(evaluate(x, shaken)) - still[x] for x in known)
        return max((np.nan_to_num(x, posinf=0, neginf=0) for x in moves), key=largest)

    with np.errstate(all="ignore"):
        for _ in range(SHAKES):
            shaken = list(values)
            for k in inexact:
                noise = SHAKE * np.finfo(values[k].dtype).eps * data.uniform(-1, 1, values[k].shape)
                shaken[k] = np.asarray((values[k] + move(k, shaken)) * (1 + noise), values[k].dtype)
            for k in inexact:  # Only now are the later classes shaken, which a node may use too.
                limits = np.finfo(values[k].dtype)
                own = 16 * float(limits.eps) * largest(values[k]) + float(limits.tiny)
                errors[k] = max(errors[k], largest(move(k, shaken)) + own)
    return errors
