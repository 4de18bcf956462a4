"""A program as LLVM functions and a table of records."""
