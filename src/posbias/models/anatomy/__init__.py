"""Finding a model's parts by watching a forward pass, and checking them."""
