"""The command `intervene`."""
