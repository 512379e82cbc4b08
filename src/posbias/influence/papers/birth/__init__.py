"""The command `birth`."""
