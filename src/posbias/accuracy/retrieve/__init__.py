"""The command `retrieve`."""
