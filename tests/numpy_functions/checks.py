"""Builds the function of a number, and compares what `eqsat.jit` makes of it with numpy."""

import traceback
import warnings
from random import Random

import numpy as np

import eqsat

from .draft import GLOBALS, Draft, Unsuitable
from .statements import WEIGHTS

_NUMPYS_ERRORS = (TypeError, ValueError, IndexError, OverflowError, AttributeError)


def build(number):
    random = Random(number)
    draft, length = Draft(random), random.randint(3, 12)
    while len(draft.lines) < length:
        [kind] = random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        statement = None
        try:
            statement = kind(draft)
            draft.add(statement)
        except OverflowError:
            # A few end in a number that does not fit, to see that it is not wrapped in silence.
            if statement and random.random() < 0.05:
                draft.lines.append(statement.text)
                draft.raises = True
                break
        except (Unsuitable, Warning, *_NUMPYS_ERRORS):
            pass
    return draft


def check(draft, compiled):
    """ "equal", "refused" or "wrong", and why. Unless `compiled`, the reference runs the trace."""
    scope, arguments = dict(GLOBALS), draft.arguments()
    exec(draft.source, scope)
    jitted = eqsat.jit(scope["f"], fullgraph=True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = (
                jitted(*arguments)
                if compiled
                else eqsat.evaluate(jitted.trace(*arguments), *arguments)
            )
    except eqsat.Error as error:
        return ("equal" if draft.raises else "refused"), str(error)
    except Exception as error:
        is_numpys = draft.raises and isinstance(error, OverflowError)
        return ("equal" if is_numpys else "wrong"), traceback.format_exc(-3)
    if draft.raises:
        return "wrong", "numpy raises OverflowError at the last line"
    for given, original in zip(arguments, draft.values):
        if given.tobytes() != original.tobytes():
            return "wrong", "an argument was changed"
    *results, are_scalars = results
    for name, actual, is_scalar in zip(draft.names, results, are_scalars, strict=True):
        expected = draft.scope[name]
        is_alike = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        is_alike &= is_scalar == np.isscalar(expected)
        is_alike &= not compiled or type(actual) is type(expected)
        if not (is_alike and _agree(actual, expected, draft.errors.get(name))):
            return "wrong", f"{name} is\n{actual!r}\nand in numpy\n{expected!r}"
    return "equal", ""


def _agree(actual, expected, error):
    if np.array_equal(actual, expected, equal_nan=True):
        return True
    if error is None:
        return False
    with np.errstate(all="ignore"):
        gap = np.abs(actual.astype("f8") - expected.astype("f8"))
        is_close = np.isfinite(expected) & (gap <= error + np.finfo(expected.dtype).tiny)
    return (is_close | (actual == expected) | (np.isnan(actual) & np.isnan(expected))).all()
