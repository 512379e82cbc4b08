"""The stages of a fix, each of which is skipped once its outcome is saved."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from posbias.corrections import Correction, load
from posbias.corrections.correction import correction_of
from posbias.corrections.methods import METHODS
from posbias.engine.measuring import loaded
from posbias.errors import InputError
from posbias.fixing.examining import WRITTEN_TOKENS, Examiner
from posbias.fixing.fitting import SEARCH_LESSONS, Fit
from posbias.fixing.lessons import LookupLessons, practice_lessons
from posbias.fixing.objective import Objective
from posbias.fixing.plan import Plan
from posbias.measure.divergence import log_probabilities
from posbias.measure.generation import as_batch
from posbias.models.blocks import Untappable
from posbias.models.checkpoint.source import SourceFolder
from posbias.models.dtypes import DTYPES
from posbias.models.source import ModelSource
from posbias.replies.copies import without_copies
from posbias.replies.reasoning import answer_of
from posbias.replies.scoring import words
from posbias.results.fix import candidates_of, chosen_of, harm_in_proof
from posbias.retrieval.answerers.local import Local
from posbias.retrieval.grading import Grader
from posbias.runs.progress import duration
from posbias.runs.run import Run
from posbias.storage.names import CORRECTIONS, MODEL
from posbias.storage.rows import Measured

_SHARE_OF_HARM = 0.5
"""A fit aims to use this much of the allowed harm, since its text is not the text that judges it."""
_SEARCHED_SETTINGS = 6
_ASKED_SHARE = 0.7
"""Of a whole forward pass, what a prompt costs: it needs no logits, and shares its start with others."""


@dataclass(frozen=True)
class Procedure:
    run: Run
    plan: Plan
    local: Local
    grader: Grader

    def __call__(self, methods: Sequence[str]) -> None:
        """Fill the rows, and record in the settings what was `tried` and `chosen`, and whether it was `exported`."""
        run, rows = self.run, self.run.measured.rows
        new = [{"index": index, **self.plan.prompts[index]} for index in range(len(rows), len(self.plan.prompts))]
        run.measured = Measured([*rows, *new]) if new else run.measured
        with self._examining(self.local.source) as examiner:
            self._announce(examiner.model, methods)
            self._examine(examiner, "none", "validation", None)
            run.settings["tried"] = dict(run.earlier.get("tried", {}))
            corrections = self._corrections(examiner, methods)
            for name, correction in corrections.items():
                if correction:
                    self._examine(examiner, name, "validation", correction)
            self._score()
            self._choose(chosen_of(candidates_of(run.measured.rows, run.settings)))
            self._examine(examiner, "none", "test", None)
            if correction := corrections.get(run.settings["chosen"]):
                examiner.read("after", "test text", correction, gives=["kl"])
                run.settings["exported"] = run.team.first(lambda: self._export(correction, examiner.model))
                run.save(even_unchanged=True)
                if not run.settings["exported"]:
                    self._examine(examiner, "after", "test", correction)
        del examiner  # it holds the model, whose memory the checkpoint needs
        if run.settings["exported"]:
            checkpoint = ModelSource(run.staging.keep(MODEL), trust_remote_code=self.local.source.trusted)
            with self._examining(checkpoint) as examiner:
                self._examine(examiner, "after", "test", None)
        self._score()
        if harm_in_proof(run.measured.rows, run.settings):
            self._drop_model()

    def _choose(self, chosen: str) -> None:
        """Another scorer can lead to another choice, for which the saved proof and checkpoint do not stand."""
        run = self.run
        run.settings.update(chosen=chosen, exported=run.earlier.get("exported", False))
        if chosen != run.earlier.get("chosen", chosen):
            rows = [{k: v for k, v in row.items() if not k.startswith("after/")} for row in run.measured.rows]
            run.measured = Measured(rows)
            self._drop_model()

    def _drop_model(self) -> None:
        run = self.run
        run.settings["exported"] = False
        run.earlier.pop("exported_weights", None)
        run.save(even_unchanged=True)
        run.team.first(lambda: run.staging.drop(MODEL))

    @contextmanager
    def _examining(self, source: ModelSource) -> Iterator[Examiner]:
        key = "weights" if source is self.local.source else "exported_weights"
        with loaded(self.run, source, self.local.machine, recorded_as=key) as model, self.local.answering(model):
            yield Examiner(self.run, self.plan, self.local, model)

    def _examine(self, examiner: Examiner, name: str, split: str, correction: Correction | None) -> None:
        examiner.read(name, f"{split} text", correction, gives=["loss", *["kl"] * (correction is not None)])
        examiner.ask(name, split, correction)
        examiner.ask(name, f"{split} reading", correction)

    def _corrections(self, examiner: Examiner, methods: Sequence[str]) -> dict[str, Correction | None]:
        objective = cache(partial(self._objective, examiner))
        return {name: self._correction(name, objective) for name in methods}

    def _correction(self, name: str, objective: Callable[[], Objective]) -> Correction | None:
        """None if the method does not apply to this model."""
        run, tried, folder = self.run, self.run.settings["tried"], f"{CORRECTIONS}/{name}"
        if name in tried:
            return None if tried[name]["refusal"] else run.team.first(lambda: load(run.staging.keep(folder)))
        run.save(even_unchanged=True)
        loss = float(np.mean([run.measured.rows[i]["none/loss"] for i in self.plan.indices("validation text")]))
        allowed = _SHARE_OF_HARM * run.settings["max_harm"] * loss
        fit = Fit(run, name, objective(), run.settings["steps"], allowed, run.staging.scratch / f"{name}.fit")
        began = time.monotonic()
        try:
            correction = correction_of(fit.model, METHODS[name].found(fit))
        except Untappable as reason:
            run.warn(f"The method {name} cannot be used on this model, because {reason}.")
            tried[name] = {"refusal": str(reason)}
            return None
        run.team.first(lambda: correction.save(run.staging.new(folder)))
        tried[name] = {"refusal": None, "seconds": round(time.monotonic() - began)}
        run.save(even_unchanged=True)
        run.team.first(lambda: fit.saved.unlink(missing_ok=True))
        return correction

    def _objective(self, examiner: Examiner) -> Objective:
        for part in ("practice", "practice reading"):
            examiner.ask("none", part)
        examiner.write(self.local.source.tokenizer)
        rows, settings = self.run.measured.rows, self.run.settings
        finding = (
            practice_lessons(self.plan, rows, "practice", self.local.prompter, whole=False)
            if settings["own_task"]
            else LookupLessons(self.local.prompter, self.plan.length)
        )
        reading = practice_lessons(self.plan, rows, "practice reading", self.local.prompter, whole=True)
        texts = [rows[index]["tokens"].tolist() for index in self.plan.indices("practice text")]
        texts += [rows[index]["written"].tolist() for index in self.plan.indices("openings")]
        return Objective(examiner.model, finding, reading, texts, self.plan.length, settings["seed"])

    def _export(self, correction: Correction, model: Any) -> bool:
        """Whether the correction folds, and is now in the folder `model`."""
        run, source = self.run, self.local.source
        if run.settings["exported"] and (run.staging.keep(MODEL) / "config.json").exists():
            return True
        run.save(even_unchanged=True)
        tokenizer, revision = source.named_tokenizer, source.weights_revision
        # A model that exists only in memory is saved as the caller has it, and not as it was cast for this run.
        dtype = None if SourceFolder.of(model.name_or_path, revision) else DTYPES.get(source.stored_dtype)
        try:
            correction.export(model, run.staging.new(MODEL), tokenizer=tokenizer, dtype=dtype, revision=revision)
        except InputError as error:
            self.run.warn(str(error))
            return False
        return True

    def _score(self) -> None:
        """A reply without an answer counts as wrong: a correction must not gain by losing replies."""
        opened = self.run.settings["opens_reasoning"]

        def score(answer: str, row: dict[str, Any]) -> float:
            if (source := self.plan.sources.get(row["index"])) is None:  # a built-in task
                return float(words(without_copies(answer, row), row["answers"]))
            return self.grader.score(answer, row, source)

        def scores(row: dict[str, Any]) -> dict[str, float]:
            return {
                f"{key.removesuffix('/reply')}/score": score(answer_of(reply, opened=opened), row)
                for key, reply in row.items()
                if key.endswith("/reply") and not row["part"].startswith("practice")
            }

        self.run.measured = Measured([{**row, **scores(row)} for row in self.run.measured.rows])

    def _announce(self, model: Any, methods: Sequence[str]) -> None:
        """Say how long all will take, from the time of one forward pass and the tokens that each stage reads."""
        if self.run.earlier:
            return
        plan, fitted = self.plan, sum(METHODS[name].is_fitted for name in methods)
        tokens = as_batch(model, plan.prompts[plan.indices("test")[0]]["tokens"].tolist()[:512])
        with torch.no_grad():
            for _ in range(2):
                began = time.perf_counter()
                log_probabilities(model, tokens).sum().item()

        def asked(split: str) -> int:
            return sum(
                len(plan.prompts[i]["tokens"]) + 50 for i in plan.indices(split, f"{split} reading", f"{split} text")
            )

        asking = _ASKED_SHARE * (asked("practice") + (1 + len(methods)) * asked("validation") + 2 * asked("test"))
        fitting = fitted * self.run.settings["steps"] * (2 * plan.length + 4 * WRITTEN_TOKENS)
        searching = (len(methods) - fitted) * _SEARCHED_SETTINGS * SEARCH_LESSONS * 2 * plan.length
        seconds = (time.perf_counter() - began) / tokens.shape[1] * (asking + fitting + searching) / self.run.team.size
        self.run.tell(f"Trying {', '.join(methods)}. This will take about {duration(seconds)}, and can be resumed.")
