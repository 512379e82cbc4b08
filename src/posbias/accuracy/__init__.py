"""How often a model finds an answer at each position of its prompt."""
