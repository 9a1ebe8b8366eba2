"""The one way in for recordings."""
