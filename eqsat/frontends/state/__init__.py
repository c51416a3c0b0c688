"""The Python state that a traced function can see: what it read there, and what it wrote."""
