VERSION = "0.2.0"
RULES = 3
"""Raised whenever prompts or rows come to be made or scored differently. A run with another number is not extended."""
