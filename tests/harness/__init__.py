"""Checks that every package's tests make in the same way."""
