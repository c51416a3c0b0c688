"""Chooses a program from an e-graph: the extraction problem, and the planner as its judge."""
