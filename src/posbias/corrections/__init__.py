"""Saved corrections of position bias, for a model or for a prompt. docs/fix.md is the guide."""

from importlib import import_module
from typing import TYPE_CHECKING

from posbias.corrections.loading import load
from posbias.corrections.prompts.correction import PromptCorrection

if TYPE_CHECKING:
    from posbias.corrections.weights.correction import Correction

__all__ = ["Correction", "PromptCorrection", "load"]


def __getattr__(name: str) -> object:
    if name != "Correction":
        raise AttributeError(f"module 'posbias.corrections' has no attribute {name!r}")
    return import_module("posbias.corrections.weights.correction").Correction  # only this needs torch
