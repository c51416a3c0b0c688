"""Move gathers toward their tables, and replace those that follow a pattern."""
