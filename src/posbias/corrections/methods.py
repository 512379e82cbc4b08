"""The methods that correct a model, by name."""

from posbias import registry
from posbias.corrections.base import Method

METHODS: dict[str, type[Method]] = registry.loaded("posbias.corrections", registry.CORRECTIONS, "METHOD")
