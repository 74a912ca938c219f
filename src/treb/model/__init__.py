"""Fit a model to a table, fill and draw its blanks, and save it."""
