"""The Dynamic Gated Neuron."""
