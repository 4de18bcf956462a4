"""Croton: symbolic tensors, differentiated and compiled to native code."""
