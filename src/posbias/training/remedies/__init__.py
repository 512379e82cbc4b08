"""The remedies in training, and their ties to the Trainer of transformers."""
