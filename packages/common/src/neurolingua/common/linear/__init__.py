"""Linear solvers: lagged ridge regression, Wiener filters and PCA."""
