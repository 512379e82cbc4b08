"""Distances, regions and bootstrap intervals of profiles."""
