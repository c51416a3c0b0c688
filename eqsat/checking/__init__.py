"""Tests rules for soundness on generated instances of their patterns."""
