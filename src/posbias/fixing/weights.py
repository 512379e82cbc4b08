"""All that only a fix of the weights does: fitting its corrections, exporting the chosen one, and writing the cards."""

import time
from contextlib import nullcontext
from statistics import fmean
from typing import Any, cast

from posbias.accuracy.budget import Load, total
from posbias.accuracy.readers.base import Reader
from posbias.accuracy.readers.local import Local
from posbias.corrections import load
from posbias.corrections.files import ADAPTER_CONFIG, CONFIG
from posbias.corrections.weights.base import Method
from posbias.corrections.weights.correction import METHODS, correction_of
from posbias.errors import InputError, NotApplicable
from posbias.fixing.candidates import NO_CHANGE, Candidate, WeightChange
from posbias.fixing.card import Cards, keep_card_of_base
from posbias.fixing.casebook import Casebook
from posbias.fixing.estimate import Estimate
from posbias.fixing.examiner import Examiner
from posbias.fixing.fit import fitting, syllabus
from posbias.fixing.fit.objective import Objective
from posbias.fixing.harm import HarmCheck, own_passages
from posbias.fixing.models import Models
from posbias.fixing.options import FixOptions
from posbias.fixing.page import fit_sentence
from posbias.fixing.schema import FitPlan, FixSummary
from posbias.fixing.splits import TEST, TRAIN, VALIDATION
from posbias.models.blocks import Untappable
from posbias.models.dtypes import DTYPES
from posbias.models.loading.adapters import has_adapter
from posbias.models.loading.checkpoint.source import SourceFolder
from posbias.runs.run import Run
from posbias.runs.storage.names import CORRECTIONS, MODEL

_SHARE_OF_HARM = 0.5
"""A fit aims to use this much of the allowed harm, since its text is not the text that judges it."""
_READING_LESSONS = 64


class Weights:
    def __init__(self, run: Run, options: FixOptions, reader: Reader, book: Casebook) -> None:
        self._run, self._options, self._local = run, options, cast(Local, reader)
        self._book, self._models = book, Models(run, self._local)
        if not run.is_resumed:
            run.team.first(lambda: run.staging.check_free([f"{MODEL}/config.json"]))
        splits = (VALIDATION, TEST) if options.has_validation else (TEST,)
        own_text, passages = own_passages(book.questions[TEST][0], reader.ruler)
        run.note(text_is_of_the_data=(is_own := options.text is None and bool(own_text)))
        self.harm = HarmCheck(run, self._local, own_text if is_own else options.text, options.seed, splits)
        finding = book.questions[TRAIN][: options.lessons] if options.is_own_task else []
        reading = min(options.lessons, _READING_LESSONS)
        self._syllabus = syllabus.Syllabus(
            self._local, finding, reading, self.harm.texts[TRAIN], passages, book.length, options.seed
        )
        self.prompts = [*self._syllabus.prompts, *(case.prompt for own in self.harm.cases.values() for case in own)]
        self.seconds: dict[str, int] = {}
        self.exported: str | None = None
        """This names the candidate that is in the folder `model`."""
        self._objective: Objective | None = None
        self._has_adapter = False

    def load(self, limit: int) -> Load:
        """Give the most that the `prompts` take. Of their replies, it counts what may go beyond `limit`."""
        splits = [VALIDATION] * (1 + len(self._options.weight_methods)) + [TEST] * 2
        return total([Load.of(self._syllabus.prompts), *(self.harm.load(split, limit) for split in splits)])

    def open_for(self, candidate: Candidate) -> None:
        self._models.open(candidate.name if candidate.name == self.exported else "")

    def close(self) -> None:
        self._models.close()

    def plan(self) -> FitPlan:
        """To be timed, the model is opened."""
        book, team, prompts = self._book, self._run.team, {TRAIN: self._syllabus.prompts}
        for split in self.harm.cases:
            cases = *book.cases(split, 0, book.sure[split]), *self.harm.cases[split]
            prompts[split] = [*self.harm.texts[split], *(case.prompt for case in cases)]
        shards = team.size if self._models.is_sharded else 1
        lessons = self._syllabus.contexts_a_step, self._syllabus.longest_pass
        estimate = Estimate(self._local, self._options, book.length, prompts, shards, *lessons)
        plan, can_load = team.first(estimate.untimed)
        if not can_load and self._run.is_dry:
            return plan
        self._models.open()
        pace = team.first(estimate.pace)
        with nullcontext() if self._models.is_sharded else self._local.for_fitting(is_rough=True):
            return estimate.timed(plan, pace, team.first(estimate.pace))

    def begin(self) -> None:
        if not self._run.is_resumed:
            self._run.tell(f"Trying {', '.join(self._options.methods)}. {fit_sentence(self.plan())} It can be resumed.")
        self._models.open()
        self._has_adapter = has_adapter(self._local.model)

    def candidate(self, examiner: Examiner, name: str, tried: dict[str, Any]) -> Candidate:
        """Fit the method unless it has been `tried`, and enter it there. Raise `NotApplicable` if it does not apply."""
        run, folder = self._run, f"{CORRECTIONS}/{name}"
        if name not in tried:
            method, seconds = self._find(examiner, name)
            correction = run.team.first(lambda: correction_of(self._local.model, method))
            run.team.first(lambda: correction.save(run.staging.new(folder)))
            tried[name] = {"refusal": None, "seconds": seconds}
            run.note(tried=dict(tried))
            run.save(even_unchanged=True)
            run.team.first(lambda: (run.staging.scratch / f"{name}.fit").unlink(missing_ok=True))
        elif tried[name]["refusal"]:
            raise NotApplicable(tried[name]["refusal"])
        else:
            correction = run.team.first(lambda: load(run.staging.keep(folder, CONFIG)))
        self.seconds[name] = tried[name]["seconds"]
        return WeightChange(name, correction)

    def _find(self, examiner: Examiner, name: str) -> tuple[Method, int]:
        """Give the method with its values, and the seconds that finding those took."""
        run, options, models = self._run, self._options, self._models
        allowed = _SHARE_OF_HARM * options.max_harm * fmean(self.harm.loss(examiner, TEST, NO_CHANGE))
        objective = self._objective = self._objective or self._syllabus.objective(examiner)
        run.save(even_unchanged=True)
        saved, began = run.staging.scratch / f"{name}.fit", time.monotonic()

        def find(model: Any) -> Method | Untappable:
            shard_on = models.device if models.is_sharded else None
            try:
                return METHODS[name].find(
                    fitting.Fit(run, name, model, objective, options.steps, allowed, saved, shard_on)
                )
            except Untappable as reason:
                return reason

        if METHODS[name].is_fitted:
            with models.to_fit() as model:
                method = find(model)
            del model
            models.after_fit()
        else:
            with self._local.for_fitting(is_rough=False):
                method = run.team.first(lambda: find(self._local.model))
        if isinstance(method, Untappable):
            run.warn(f"The method {name} cannot be used on this model, because {method}.")
            raise NotApplicable(method)
        return method, round(time.monotonic() - began)

    def export(self, examiner: Examiner, chosen: WeightChange) -> WeightChange:
        """Give the candidate to prove, which is the export if there can be one."""
        run = self._run
        run.note(chosen=chosen.name, exported=False)
        self.harm.divergence(examiner, TEST, chosen)
        if self._has_adapter:  # it is merged in a copy of the model, which must not have our faster layers
            self._models.close()
        is_exported = run.team.first(lambda: self._export(chosen))
        run.note(exported=is_exported)
        run.save(even_unchanged=True)
        if not is_exported:
            return chosen
        self.exported = chosen.name
        return WeightChange(chosen.name, None)

    def _export(self, chosen: WeightChange) -> bool:
        run, local, source = self._run, self._local, self._local.source
        was_exported = run.recall("exported") and run.recall("chosen") == chosen.name
        if was_exported and (run.staging.keep(MODEL, "config.json") / "config.json").exists():
            return True
        run.save(even_unchanged=True)
        tokenizer, revision, folder = source.named_tokenizer, source.weights_revision, run.staging.new(MODEL)
        assert chosen.correction
        with local.loaded() if self._has_adapter else nullcontext(local.model) as model:
            # A model that exists only in memory is saved as the caller has it, and not as it was cast for this run.
            dtype = None if SourceFolder.of(model.name_or_path, revision) else DTYPES.get(source.stored_dtype)
            try:
                chosen.correction.export(model, folder, tokenizer=tokenizer, dtype=dtype, revision=revision)
            except InputError as error:
                run.warn(str(error))
                return False
        keep_card_of_base(folder)
        return True

    def deliver(self, summary: FixSummary) -> None:
        """Leave only the chosen candidate's export, and give it and each adapter a model card."""
        run = self._run
        if not summary["exported"]:
            run.note(exported=False)
            run.save(even_unchanged=True)
        run.team.first(lambda: self._deliver(summary))

    def _deliver(self, summary: FixSummary) -> None:
        options, staging = self._options, self._run.staging
        cards = Cards(summary, self._local.source, options.task, self._book.is_model_labelled, self._has_adapter)
        for name in self.seconds:
            if (staging.keep(folder := f"{CORRECTIONS}/{name}", CONFIG) / ADAPTER_CONFIG).exists():
                cards.write(staging.amend(folder), name, is_adapter=True)
        if summary["exported"]:
            cards.write(staging.amend(MODEL), summary["chosen"], is_adapter=False)
        else:
            staging.drop(MODEL)
