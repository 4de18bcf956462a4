"""Graphs made from graphs: derivatives in reverse and forward mode, and batching."""
