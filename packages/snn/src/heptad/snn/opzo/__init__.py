"""OPZO and its peers: learning in one forward pass, with memory that does not grow with the recording."""
