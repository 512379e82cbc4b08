"""The model cards of an adapter and of an exported model. They have figures, and none of the user's text or paths."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

from posbias.corrections.files import CARD
from posbias.errors import InputError
from posbias.fixing.page import proof_section
from posbias.fixing.schema import FixSummary
from posbias.models.families.config import model_file
from posbias.models.loading.source import ModelSource
from posbias.registry import METHODS, TASKS
from posbias.render.page import Table
from posbias.render.parts import number
from posbias.runs.storage.atomic import write_text, writing
from posbias.runs.strict import strict
from posbias.version import VERSION

_LICENCE = ("license", "license_name", "license_link")


def keep_card_of_base(folder: Path) -> None:
    """An export has the card of its base, which describes another model, but may hold the terms of its licence."""
    kept = folder / CARD
    while kept.exists():
        kept = kept.with_suffix(".base.md")
    if kept.name != CARD:
        with writing(kept):
            (folder / CARD).rename(kept)


@dataclass(frozen=True)
class Cards:
    summary: FixSummary
    source: ModelSource
    task: str
    is_model_labelled: bool
    has_adapter: bool

    def write(self, folder: Path, method: str, *, is_adapter: bool) -> None:
        base, licence = self._hub_name, self._licence
        data = ModelCardData(
            base_model=base,
            library_name="peft" if is_adapter else "transformers",
            pipeline_tag="text-generation",
            tags=["posbias", "position-bias"],
            **licence,
        )
        called = f"`{base}`" if base else f"a local model of the family `{self.source.config.get('model_type')}`"
        terms = licence.get("license_name") or licence.get("license")
        paragraphs = [
            f"# {'An adapter against' if is_adapter else 'A model with less'} position bias",
            f"This is {'a PEFT adapter for' if is_adapter else 'a corrected copy of'} {called}. It was made by posbias "
            f"{VERSION} with the method `{method}`, which {METHODS[method]}.",
            *self._adapter_note(is_adapter),
            f"The licence of the base, `{terms}`, applies."
            if terms
            else "No licence was found in a model card of the base. Check its terms before you share this.",
            *self._proof(method),
        ]
        write_text(folder / CARD, str(ModelCard(f"---\n{data.to_yaml()}\n---\n\n" + "\n\n".join(paragraphs) + "\n")))

    @cached_property
    def _hub_name(self) -> str | None:
        """A name is the Hub's only if the model was found there. Any other may be a path."""
        name = self.source.base_name
        with suppress(InputError):
            return name if name and not os.path.exists(name) and model_file(name, "config.json", None) else None  # noqa: PTH110
        return None

    @cached_property
    def _licence(self) -> dict[str, Any]:
        with suppress(Exception):  # the card may be missing, out of reach or malformed
            if path := model_file(self.source.base_name, CARD, self.source.weights_revision):
                data = ModelCard.load(path, ignore_metadata_errors=True).data
                return {name: data[name] for name in _LICENCE if data.get(name)}
        return {}

    def _adapter_note(self, is_adapter: bool) -> Iterator[str]:
        if self.has_adapter and is_adapter:
            yield "It was fitted over another adapter. Merge that into the base before you load this one."
        elif self.has_adapter:
            yield "The base had another adapter, which is merged into these weights too."

    def _proof(self, method: str) -> Iterator[str]:
        summary = strict(self.summary)
        yield "## Proof"
        if method != summary["chosen"]:
            yield f"**It was not chosen**: {summary['candidates'][method]['ruled_out']}."
            return
        questions = "model-labelled questions" if self.is_model_labelled else "questions"
        yield (
            f"In the task `{self.task}`, the model {TASKS[self.task]}. The proof asked {summary['trials']:,} "
            f"{questions} that served neither the fit nor the choice, in prompts of on average "
            f"{summary['prompt_tokens']:,.0f} tokens, with greedy decoding. Brackets are 95% intervals."
        )
        accuracy, harm = (block for block in proof_section(summary).blocks if isinstance(block, Table))
        if "labels" in summary:
            before, after = (number(summary[side]["changed"], ".0%") for side in ("before", "after"))
            yield f"The share of answers that change with the order of the options goes from {before} to {after}."
        if "measure" in summary:
            yield "The questions had no labels, so no accuracy is known, only the agreement with the unchanged model."
        yield from (_markdown(accuracy), "## Harm", harm.caption, _markdown(harm))
        yield "These checks are small, and cannot see harm to other skills. Run your own before you deploy it."


def _markdown(table: Table) -> str:
    rows: list[Sequence[str]] = [table.header, ["---"] * len(table.header), *table.rows]
    return "\n".join(f"| {' | '.join(' '.join(cell.split()) for cell in row)} |" for row in rows)
