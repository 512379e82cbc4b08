"""The callback that watches a training."""
