"""The corrections of a model, with one file for each method."""
