import subprocess
import sys

import pytest

SATURATE = "import numpy, eqsat; assert eqsat.jit(lambda x: (x + 1)[:1])(numpy.ones(3)) == 2"
USE_THE_DSL = """
import egglog.bindings
from egglog import EGraph, i64
assert EGraph().extract(i64(1) + 2).value == 3
from eqsat.rewrite.bindings import bindings
assert egglog.bindings is bindings
"""


def run(*lines):
    done = subprocess.run([sys.executable, "-c", "\n".join(lines)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_saturating_does_not_import_the_dsl():
    assert run(SATURATE, "import sys; print('egglog.builtins' in sys.modules)") == "False\n"


@pytest.mark.parametrize("steps", [(SATURATE, USE_THE_DSL), (USE_THE_DSL, SATURATE)])
def test_a_user_of_egglog_gets_all_of_it(steps):
    assert run(*steps, "print(egglog.EGraph.__name__)") == "EGraph\n"
