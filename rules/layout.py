"""Move transposes, concats, inserts and reshapes through one another and through generics."""
