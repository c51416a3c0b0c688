"""Targets and schedules, the proposers of their choices, and lowering under a schedule."""
