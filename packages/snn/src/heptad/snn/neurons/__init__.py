"""The leaky neurons, and what the neurons of DGN and PIT share with them."""
