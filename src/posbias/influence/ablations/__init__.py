"""The ablations of a rollout."""
