"""Saved corrections of a model's position bias. docs/corrections.md is the guide."""

from posbias.corrections.correction import Correction, load

__all__ = ["Correction", "load"]
