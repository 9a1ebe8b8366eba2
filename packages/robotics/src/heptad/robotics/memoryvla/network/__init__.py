"""The torch modules. They know nothing of files, units or environments."""
