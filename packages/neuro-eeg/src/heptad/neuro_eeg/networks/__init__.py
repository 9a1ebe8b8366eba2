"""Neural decoders: a backbone, a head, and their training."""
