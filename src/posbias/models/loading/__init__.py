"""From the name of a model to its weights on a device, and back to a checkpoint."""
