"""Filling a plan's rows for one candidate: its replies, its loss on ordinary text, and the model's own writing."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from posbias.corrections import Correction
from posbias.errors import InputError
from posbias.fixing.plan import Plan
from posbias.measure.divergence import divergence, log_probabilities
from posbias.measure.generation import as_batch, generate, stop_tokens
from posbias.models.devices import keeping_random_state
from posbias.retrieval.answerers.local import Local
from posbias.runs.run import Measurement, Run
from posbias.storage.rows import Measured, Row

WRITTEN_TOKENS = 128


@dataclass(frozen=True)
class Examiner:
    """A candidate's values are called `NAME/reply`, `NAME/loss` and so on. The unchanged model's name is `none`."""

    run: Run
    plan: Plan
    local: Local
    model: Any

    def _fill(self, part: str, gives: str, label: str, make: Callable[[list[Row]], tuple[Measurement, int]]) -> None:
        only = self.plan.indices(part)
        if set(only) & set(self.run.missing(self.plan.prompts, gives)):
            measurement, size = make([self.plan.prompts[index] for index in only])
            self.run.measure(self.plan.prompts, measurement, gives=gives, batch_size=size, label=label, only=only)

    def _with(self, correction: Correction | None) -> AbstractContextManager[None]:
        return correction(self.model) if correction else nullcontext()

    def ask(self, name: str, part: str, correction: Correction | None = None) -> None:
        is_practice = part.startswith("practice")  # whose replies are learnt from, and so must stay short
        kept = ("reply", "ended", "reply_tokens") if is_practice else ("reply", "ended")

        def make(prompts: list[Row]) -> tuple[Measurement, int]:
            steps = self.run.settings["max_new_tokens"]
            replies = self.local.asking(self.model, prompts, steps, bare=True, grows=not is_practice)

            def named(batch: Sequence[Row]) -> Measured:
                return Measured([{f"{name}/{key}": row[key] for key in kept} for row in replies(batch).rows])

            return named, replies.size

        with self._with(correction):
            self._fill(part, f"{name}/reply", f"Asking ({name}, {part})", make)

    def read(self, name: str, part: str, correction: Correction | None = None, *, gives: Sequence[str]) -> None:
        """Gives any of the `loss` on the text, and its `kl` divergence from the model without `correction`."""

        @torch.no_grad()
        def measured(prompt: Row) -> Row:
            tokens = as_batch(self.model, prompt["tokens"].tolist())
            with self._with(correction):
                logs = log_probabilities(self.model, tokens)
            found = {"loss": -logs[:-1].gather(1, tokens[0, 1:, None].to(logs.device)).mean()}
            if found["loss"].isnan() and name == "none":
                raise InputError("The model's logits are not finite. Pass --dtype float32.")
            if "kl" in gives:
                found["kl"] = divergence(log_probabilities(self.model, tokens), logs).mean()
            return {f"{name}/{key}": found[key].item() for key in gives}

        label = f"Reading ({name}, {part})"
        self._fill(part, f"{name}/{gives[0]}", label, lambda _: (lambda b: Measured(list(map(measured, b))), 1))

    def write(self, tokenizer: Any) -> None:
        """Let the unchanged model go on from each opening, by sampling."""
        stops = stop_tokens(self.model, tokenizer)

        @torch.no_grad()
        def written(batch: Sequence[Row]) -> Measured:
            openings = [prompt["tokens"].tolist() for prompt in batch]
            pads = [max(map(len, openings)) - len(opening) for opening in openings]
            tokens = torch.cat([as_batch(self.model, [o[0]] * n + o) for o, n in zip(openings, pads, strict=True)])
            mask = torch.cat(
                [as_batch(self.model, [0] * n + [1] * len(o)) for o, n in zip(openings, pads, strict=True)]
            )
            with keeping_random_state(tokens.device):
                torch.manual_seed(self.run.settings["seed"])
                texts = generate(self.model, tokens, mask, WRITTEN_TOKENS, stops, do_sample=True, top_k=50).tolist()
            ends = [next((at + 1 for at in range(tokens.shape[1], len(t)) if t[at] in stops), None) for t in texts]
            return Measured([{"written": np.array(t[n:end])} for t, n, end in zip(texts, pads, ends, strict=True)])

        self._fill("openings", "written", "Sampling text", lambda prompts: (written, len(prompts)))
