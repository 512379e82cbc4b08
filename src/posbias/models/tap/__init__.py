"""Sending a model's attention through our own code, which can watch or change it."""
