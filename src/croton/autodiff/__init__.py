"""Reverse-mode differentiation of the user's variables."""
