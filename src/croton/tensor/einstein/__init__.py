"""`einsum`: its subscripts, the orders in which it may contract, and the graph that does so."""
