"""Tests on a second device: the simulated one, or with `--device` a real one. They download nothing."""
