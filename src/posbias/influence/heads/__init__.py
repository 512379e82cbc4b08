"""Which attention heads raise the two ends of a profile."""
