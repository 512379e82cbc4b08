"""The command `predict`, and its design files."""
