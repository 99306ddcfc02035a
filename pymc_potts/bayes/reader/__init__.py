"""Read a PyMC model: its Potts variables, their likelihoods, and every other variable's role."""
