"""PIT: integer spikes with a learnt scale for each channel and step, and their folding into an integer network."""
