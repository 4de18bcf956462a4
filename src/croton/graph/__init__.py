"""Graphs: the variables that users hold, the compiler's interned nodes, and what is common to both. Internal."""
