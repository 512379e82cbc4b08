"""How much each position of a text influences a model, and the rollouts that explain it."""
