"""MatRIS."""
