"""Cells to a graph of stages, as plain data, with its cost and its flaws."""
