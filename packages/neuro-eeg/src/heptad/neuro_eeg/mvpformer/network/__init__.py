"""The mathematics of MVPFormer. Tensors are (batch, segments, channels, ...)."""
