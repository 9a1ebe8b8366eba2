"""The rivals of Frozen-PINN, the references that all are scored against, and the tables."""
