"""Loading a model, finding its parts and tapping them."""
