"""Tells which rules led to a result."""
