"""The version of eqsat, which cache keys and stored results record."""

__version__ = "0.1.0"
