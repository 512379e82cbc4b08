"""All that only a fix of the weights does: fitting its corrections, exporting the chosen one, and saying its time."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import islice
from statistics import fmean
from typing import Any, cast

import torch

from posbias.accuracy.budget import Load, total
from posbias.accuracy.readers.base import Reader
from posbias.accuracy.readers.local import Local
from posbias.corrections import load
from posbias.corrections.weights.correction import METHODS, correction_of
from posbias.errors import InputError, NotApplicable
from posbias.fixing.candidates import NO_CHANGE, Candidate, WeightChange
from posbias.fixing.casebook import Casebook
from posbias.fixing.examiner import Examiner
from posbias.fixing.fit import fitting, syllabus
from posbias.fixing.fit.objective import Objective
from posbias.fixing.harm import HarmCheck
from posbias.fixing.options import FixOptions
from posbias.fixing.splits import TEST, TRAIN, VALIDATION, Question
from posbias.models.blocks import Untappable
from posbias.models.decoding.generation import as_batch
from posbias.models.divergence import log_probabilities
from posbias.models.dtypes import DTYPES
from posbias.models.loading.checkpoint.source import SourceFolder
from posbias.models.loading.source import ModelSource
from posbias.runs.progress import duration
from posbias.runs.run import Run
from posbias.runs.storage.names import CORRECTIONS, MODEL
from posbias.schema import Row

_SHARE_OF_HARM = 0.5
"""A fit aims to use this much of the allowed harm, since its text is not the text that judges it."""
_READING_LESSONS, _SEARCHED_SETTINGS, _QUESTION_TOKENS = 96, 6, 80
_ASKED_SHARE = 0.7
"""A prompt costs this share of a whole forward pass, since it needs no logits."""


class Weights:
    def __init__(self, run: Run, options: FixOptions, reader: Reader, book: Casebook) -> None:
        self._run, self._options, self._local = run, options, cast(Local, reader)
        self._book = book
        if not run.is_resumed:
            run.team.first(lambda: run.staging.check_free([f"{MODEL}/config.json"]))
        self.harm = HarmCheck(run, self._local, options.text, options.seed)
        further = islice(self.harm.further_reading, min(options.lessons, _READING_LESSONS))
        reading = [Question(f"{TRAIN} reading", number, *pair) for number, pair in enumerate(further)]
        finding = book.questions[TRAIN][: options.lessons] if options.is_own_task else []
        self._syllabus = syllabus.Syllabus(
            self._local, finding, reading, self.harm.texts[TRAIN], book.length, options.seed
        )
        self.prompts = [
            *self._syllabus.prompts,
            *(case.prompt for cases in self.harm.reading.values() for case in cases),
        ]
        reading_load = {split: Load.of(case.prompt for case in cases) for split, cases in self.harm.reading.items()}
        askings = [reading_load[VALIDATION]] * (1 + len(options.weight_methods)) + [reading_load[TEST]] * 2
        self.load = total([Load.of(self._syllabus.prompts), *askings])
        """Those prompts take at most so much."""
        self.seconds: dict[str, int] = {}
        self._objective: Objective | None = None

    def announce(self) -> None:
        """Say how long all will take, from the time of one forward pass and the tokens that each stage reads."""
        if self._run.is_resumed:
            return
        model, methods, length = self._local.model, self._options.methods, self._syllabus.length
        tokens = as_batch(model, self._book.cases(TEST, 0, 1)[0].prompt["tokens"].tolist()[:512])
        with torch.no_grad():
            for _ in range(2):
                began = time.perf_counter()
                log_probabilities(model, tokens).sum().item()
        pace = (time.perf_counter() - began) / tokens.shape[1] / self._run.team.size

        def size(rows: Sequence[Row]) -> int:
            """A context that is shared is read once."""
            contexts = {
                (row["part"], row.get("group", -at - 1), row.get("context")): row for at, row in enumerate(rows)
            }
            return sum(len(row["tokens"]) for row in contexts.values()) + _QUESTION_TOKENS * len(rows)

        validation, test = (
            size(
                [
                    *self.harm.texts[split],
                    *(
                        case.prompt
                        for case in (*self._book.cases(split, 0, self._book.sure[split]), *self.harm.reading[split])
                    ),
                ]
            )
            for split in (VALIDATION, TEST)
        )
        work = _ASKED_SHARE * (size(self._syllabus.prompts) + (1 + len(methods)) * validation + 2 * test)
        for name in self._options.weight_methods:
            if METHODS[name].is_fitted:
                work += self._options.steps * (2 * length + 4 * syllabus.WRITTEN_TOKENS)
            else:
                work += _SEARCHED_SETTINGS * fitting.SEARCH_LESSONS * 2 * length
        self._run.tell(
            f"Trying {', '.join(methods)}. This takes about {duration(pace * work)} until the first look of "
            "the proof, and can be resumed."
        )

    def candidate(self, examiner: Examiner, name: str, tried: dict[str, Any]) -> Candidate:
        """Fit the method unless it has been `tried`, and enter it there. Raise `NotApplicable` if it does not apply."""
        run, folder = self._run, f"{CORRECTIONS}/{name}"
        if name not in tried:
            fit, began = self._fit(examiner, name), time.monotonic()
            try:
                with self._local.for_fitting(is_rough=METHODS[name].is_fitted):
                    method = METHODS[name].find(fit)
                correction = correction_of(fit.model, method)
            except Untappable as reason:
                run.warn(f"The method {name} cannot be used on this model, because {reason}.")
                raise NotApplicable(reason) from reason
            run.team.first(lambda: correction.save(run.staging.new(folder)))
            tried[name] = {"refusal": None, "seconds": round(time.monotonic() - began)}
            run.note(tried=dict(tried))
            run.save(even_unchanged=True)
            run.team.first(lambda: fit.saved.unlink(missing_ok=True))
        elif tried[name]["refusal"]:
            raise NotApplicable(tried[name]["refusal"])
        else:
            correction = run.team.first(lambda: load(run.staging.keep(folder)))
        self.seconds[name] = tried[name]["seconds"]
        return WeightChange(name, correction)

    def _fit(self, examiner: Examiner, name: str) -> fitting.Fit:
        run, options = self._run, self._options
        allowed = _SHARE_OF_HARM * options.max_harm * fmean(self.harm.loss(examiner, VALIDATION, NO_CHANGE))
        self._objective = self._objective or self._syllabus.objective(examiner)
        run.save(even_unchanged=True)
        return fitting.Fit(run, name, self._objective, options.steps, allowed, run.staging.scratch / f"{name}.fit")

    def export(self, examiner: Examiner, chosen: WeightChange) -> bool:
        """Say whether the chosen candidate is now in the folder `model`. Only some changes of the weights can be."""
        run, self._objective = self._run, None  # it holds the model, whose memory the checkpoint needs
        self.harm.divergence(examiner, TEST, chosen)
        is_exported = run.team.first(lambda: self._export(chosen))
        run.note(exported=is_exported)
        run.save(even_unchanged=True)
        return is_exported

    def _export(self, chosen: WeightChange) -> bool:
        run, source, model = self._run, self._local.source, self._local.model
        was_exported = run.recall("exported") and run.recall("chosen") == chosen.name
        if was_exported and (run.staging.keep(MODEL) / "config.json").exists():
            return True
        run.save(even_unchanged=True)
        tokenizer, revision = source.named_tokenizer, source.weights_revision
        # A model that exists only in memory is saved as the caller has it, and not as it was cast for this run.
        dtype = None if SourceFolder.of(model.name_or_path, revision) else DTYPES.get(source.stored_dtype)
        assert chosen.correction
        try:
            chosen.correction.export(model, run.staging.new(MODEL), tokenizer=tokenizer, dtype=dtype, revision=revision)
        except InputError as error:
            run.warn(str(error))
            return False
        return True

    def drop_export(self) -> None:
        run = self._run
        run.note(exported=False)
        run.save(even_unchanged=True)
        run.team.first(lambda: run.staging.drop(MODEL))

    def checkpoint(self, name: str) -> AbstractContextManager[None]:
        """Within this, the reader has the exported model."""
        source = ModelSource(self._run.staging.keep(MODEL), trust_remote_code=self._local.source.trusted)
        return self._local.opened(source, recorded_as=f"weights_with_{name}")
