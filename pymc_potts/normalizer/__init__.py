"""log Z(β): exact, by Monte Carlo, or replaced by the pseudo-likelihood."""
