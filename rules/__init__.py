"""The built-in rules, a module for each set."""
