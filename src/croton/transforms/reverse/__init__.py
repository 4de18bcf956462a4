"""Reverse mode: adjoints, from the results back to the variables."""
