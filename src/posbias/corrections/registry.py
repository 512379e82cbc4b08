"""The methods, by name."""

from posbias.corrections.bias import Bias
from posbias.corrections.gains import Gains
from posbias.corrections.lora import Lora
from posbias.corrections.method import Method
from posbias.corrections.rope import Rope

METHODS: dict[str, type[Method]] = {method.name: method for method in (Gains, Lora, Rope, Bias)}
