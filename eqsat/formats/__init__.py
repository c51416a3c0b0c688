"""Programs and arguments in files."""
