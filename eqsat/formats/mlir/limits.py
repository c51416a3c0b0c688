"""The largest input that is read. Each limit is far above what real models need."""

FILE_BYTES = 4 << 30
NESTING = 200
"""Brackets within brackets. MLIR's parser recurses, and nothing but this guards its stack."""
AFFINE_OPERATORS = 500
"""In one affine map or set, for the same reason."""
ALIAS_GROWTH = 1 << 24
"""How many bytes longer than the whole file an alias may be, with the aliases in it expanded."""
OPS = 500_000
"""With every call inlined."""
CALL_DEPTH = 64
BODY_DEPTH = 50
"""Loops and branches within one another that can run. Every stage recurses through them."""
RANK = 32
