"""A fix that changes only the prompt, for any model that can be asked."""
