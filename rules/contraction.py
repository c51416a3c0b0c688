"""The algebra of contractions."""
