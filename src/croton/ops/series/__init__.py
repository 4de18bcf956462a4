"""Special functions by series, continued fractions and quadrature, each written once on `numbers.Number`."""
