"""Finding the values of a correction of the weights."""
