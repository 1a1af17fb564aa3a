"""Decide whether two mathematical expressions are equal."""
