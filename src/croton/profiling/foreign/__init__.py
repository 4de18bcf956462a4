"""Reads Theano, Aesara and PyTensor text profiles as people paste them: clean, find the tokens, assemble."""
