"""Faster layers for a CPU."""
