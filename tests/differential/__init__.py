"""Random whole programs, each with its answer from plain numpy, and the checks to run on them.

`scalars`, `builder`, `bodies` and `steps` import nothing of eqsat, so they are independent.
"""
