"""Random whole programs, each with its answer from plain numpy, and the checks to run on them.

Only `checks` imports eqsat, so the answers are independent.
"""
