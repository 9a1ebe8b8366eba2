"""The method: frozen features, the two linear layers, and the equations for their coefficients."""
