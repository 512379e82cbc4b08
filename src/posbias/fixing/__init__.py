"""Finding a correction for a model, choosing it and proving it."""
