"""PEFT adapters: finding one's base model, loading it onto that, and merging it into the weights."""

import copy
import re
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn

from posbias.errors import InputError, first_line
from posbias.models.calling import logits_of, probe_tokens
from posbias.models.dtypes import is_near
from posbias.models.families.config import model_file, read_config
from posbias.models.patching import evaluating


@dataclass(frozen=True)
class Adapter:
    name: str
    revision: str | None
    base: str
    base_revision: str | None

    @classmethod
    def named(cls, name: str, revision: str | None) -> Self | None:
        """None if the folder or the Hub name holds no adapter."""
        if not (path := model_file(name, "adapter_config.json", revision)):
            return None
        config = read_config(path)
        if not config.get("base_model_name_or_path"):
            raise InputError(f"The adapter {name} names no base model. Set base_model_name_or_path in {path}.")
        return cls(name, revision, str(config["base_model_name_or_path"]), config.get("revision"))

    def vocabulary(self, base: Any) -> int | None:
        """The size of the embedding that the adapter brings along, as it does if tokens were added."""
        import peft

        ends = base.get_input_embeddings(), base.get_output_embeddings()
        names = "|".join(re.escape(name) for name, module in base.named_modules() if module in ends)
        pattern = re.compile(rf"\.({names})(\.token_adapter)?(\.base_layer)?\.weight$")
        saved = peft.load_peft_weights(self.name, device="cpu", revision=self.revision)
        return next((len(weight) for key, weight in saved.items() if pattern.search(key)), None)

    def on(self, base: Any, vocabulary: int | None) -> Any:
        import peft

        if vocabulary and vocabulary != len(base.get_input_embeddings().weight):
            with torch.random.fork_rng(devices=[]):
                base.resize_token_embeddings(vocabulary, mean_resizing=False)
        return peft.PeftModel.from_pretrained(base, self.name, revision=self.revision)


def has_adapter(model: nn.Module) -> bool:
    """Whether PEFT has put the layers of any kind of adapter into the model."""
    return any(map(_is_of_peft, model.modules()))


def _is_of_peft(module: nn.Module) -> bool:
    return any(base.__module__.startswith("peft.") for base in type(module).__mro__)


def merge_adapters(model: Any, name: str) -> None:
    """Make plain layers of any adapted ones, in place, so that the model can be saved as an ordinary checkpoint."""
    if "peft_config" not in vars(model):
        return
    with evaluating(model), torch.no_grad():
        tokens = probe_tokens(model)
        expected = logits_of(model, tokens)
        # An adapter may change just one of two layers that share their weights.
        for part in model.get_output_embeddings().modules():
            if "weight" in dict(part.named_parameters(recurse=False)):
                part.weight = nn.Parameter(part.weight.clone(), requires_grad=False)
        try:
            _merge_within(model)
        except (NotImplementedError, ValueError, RuntimeError) as error:
            raise _unmerged(name, first_line(error)) from error
        del model.peft_config
        model._hf_peft_config_loaded = False  # or transformers would save the adapter alone
        embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
        if model.config.get_text_config().to_dict().get("tie_word_embeddings") and head.weight.equal(embedding.weight):
            head.weight = embedding.weight
        else:
            model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
        if not is_near(logits_of(model, tokens), expected):
            raise _unmerged(name, "the merged weights give other logits")


def merged_copy(model: Any) -> Any:
    """Give a copy whose adapters are merged. It shares the weights of all other layers with `model`."""
    adapted = {weight for module in model.modules() if _is_of_peft(module) for weight in module.parameters()}
    twin = copy.deepcopy(model, {id(weight): weight for weight in model.parameters() if weight not in adapted})
    merge_adapters(twin, model.name_or_path or type(model).__name__)
    return twin


def _merge_within(parent: nn.Module) -> None:
    child: Any
    for name, child in list(parent.named_children()):
        if hasattr(type(child), "unload_and_optionally_merge_module"):
            child = child.unload_and_optionally_merge_module(merge=True, safe_merge=False, adapter_names=None)
        elif hasattr(child, "base_layer"):
            child.merge()
            child = child.get_base_layer()
        setattr(parent, name, child)
        _merge_within(child)


def _unmerged(name: str, cause: str) -> InputError:
    return InputError(f"The adapter of {name} cannot be merged into its weights ({cause}). Use its base model.")
