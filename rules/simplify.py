"""Fold constants, and give equal computations one spelling."""
