"""The built-in analyses that any rule may ask."""
