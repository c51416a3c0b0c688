"""Compute in a narrower float type."""
