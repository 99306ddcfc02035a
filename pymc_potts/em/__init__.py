"""Point estimates: one EM loop, its label steps and β steps, the emissions, and the result."""
