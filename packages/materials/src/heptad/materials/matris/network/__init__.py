"""The network: from a graph to atomic energies and moments."""
