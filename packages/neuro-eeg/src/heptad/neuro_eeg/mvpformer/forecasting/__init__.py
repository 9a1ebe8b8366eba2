"""The same attention for ordinary series, with a channel for each column."""
