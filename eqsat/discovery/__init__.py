"""Finds rules: cheaper forms of a program's subgraphs, by enumeration and evaluation."""
