"""The corrections of a prompt, with one file for each method."""
