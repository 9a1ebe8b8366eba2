"""Interpretability and dynamics: the methods `input_dsa`, `codec` and `alphasteer`."""
