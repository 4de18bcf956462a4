"""The primitives, a family a file. Each function here builds variables or, while compiling, nodes. Internal."""
