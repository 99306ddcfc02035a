"""What a PyMC model is: its Potts variables, their likelihoods, and every other variable's role."""
