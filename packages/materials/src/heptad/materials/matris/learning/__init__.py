"""The maths of training: losses, their gradients, the optimiser and the starting point."""
