"""Convolutions with less arithmetic."""
