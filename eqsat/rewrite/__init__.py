"""The rule DSL, and saturation on egglog."""
