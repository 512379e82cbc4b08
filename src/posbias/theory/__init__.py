"""Position bias from the architecture alone."""
