"""What a change of the weights costs: its loss on ordinary text, and its replies to reading questions."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import torch

from posbias.accuracy.columns import Column
from posbias.accuracy.readers.local import Local
from posbias.accuracy.scores import Cell
from posbias.corpus.documents import Documents
from posbias.corpus.sources import Data
from posbias.corpus.windows import CHARACTERS_A_TOKEN, encoder_of, packed
from posbias.errors import InputError
from posbias.fixing.candidates import NO_CHANGE, Candidate, WeightChange
from posbias.fixing.cases import Case
from posbias.fixing.examiner import Examiner
from posbias.fixing.reading import reading_trials
from posbias.fixing.splits import TEST, TRAIN, VALIDATION, Question
from posbias.models.decoding.generation import as_batch
from posbias.models.divergence import divergence, log_probabilities
from posbias.runs.run import Run
from posbias.runs.storage.rows import Measured, fingerprint
from posbias.schema import Row

_TEXTS, _TEXT_TOKENS = {VALIDATION: 16, TEST: 24, TRAIN: 24}, 160
READING_QUESTIONS, READING_ITEMS = 40, 5


class HarmCheck:
    """It has the `texts` of each split, and the `reading` questions of the validation and the test."""

    def __init__(self, run: Run, local: Local, text: Data, seed: int) -> None:
        self._run, count = run, sum(_TEXTS.values())
        documents = Documents(text, run.warn, tell=run.tell, most_text=CHARACTERS_A_TOKEN * _TEXT_TOKENS * count)
        windows = list(islice(packed(documents, encoder_of(local.source.tokenizer), _TEXT_TOKENS), count))
        if len(windows) < count:
            raise InputError(
                f"The ordinary text gives {len(windows)} of the {count} passages needed. Pass more as --text."
            )
        run.require(text_fingerprint=fingerprint(windows))
        stream = iter(windows)
        self.texts = {
            split: [{**row, "part": f"{split} text"} for row in islice(stream, n)] for split, n in _TEXTS.items()
        }
        self.further_reading = reading_trials(seed)
        self.reading = {
            split: [
                _reading_case(Question(f"{split} reading", number, *pair), local)
                for number, pair in enumerate(islice(self.further_reading, READING_QUESTIONS))
            ]
            for split in (VALIDATION, TEST)
        }

    def measure(self, examiner: Examiner, split: str, candidates: Sequence[Candidate]) -> None:
        """Add the scores of those that change the weights, and of no change."""
        own = [one for one in candidates if one is NO_CHANGE or isinstance(one, WeightChange)]
        for candidate in own:
            self.loss(examiner, split, candidate)
            if candidate is NO_CHANGE or split == VALIDATION:  # that of the test is taken before any export
                self.divergence(examiner, split, candidate)
        examiner.examine(self.reading[split], own, is_bare=True)

    def loss(self, examiner: Examiner, split: str, candidate: Candidate) -> list[float]:
        def measured(model: Any, tokens: torch.Tensor) -> float:
            with candidate.applied(model):
                logs = log_probabilities(model, tokens)
            loss = -logs[:-1].gather(1, tokens[0, 1:, None].to(logs.device)).mean()
            if loss.isnan() and candidate is NO_CHANGE:
                raise InputError("The model's logits are not finite. Pass --dtype float32.")
            return float(loss)

        return self._read(examiner, split, candidate, "loss", measured)

    def divergence(self, examiner: Examiner, split: str, candidate: Candidate) -> None:
        def measured(model: Any, tokens: torch.Tensor) -> float:
            if candidate is NO_CHANGE:
                return 0.0
            with candidate.applied(model):
                logs = log_probabilities(model, tokens)
            return float(divergence(log_probabilities(model, tokens), logs).mean())

        self._read(examiner, split, candidate, "kl", measured)

    def _read(
        self,
        examiner: Examiner,
        split: str,
        candidate: Candidate,
        field: str,
        measure: Callable[[Any, torch.Tensor], float],
    ) -> list[float]:
        model, key = examiner.asker.reader.model, Column(candidate.name).key(field)

        @torch.no_grad()
        def measured(batch: Sequence[Row]) -> Measured:
            return Measured([{key: measure(model, as_batch(model, row["tokens"].tolist()))} for row in batch])

        indices, label = examiner.rows.place(self.texts[split]), f"Reading ({candidate.name}, {split} text)"
        self._run.measure(examiner.rows.at(indices), measured, gives=key, batch_size=1, label=label)
        values = [self._run.rows[index][key] for index in indices]
        for number, value in enumerate(values):
            examiner.scores.add(f"{split} text", candidate.name, number, Cell(), {field: value})
        return values


def _reading_case(question: Question, local: Local) -> Case:
    context = question.context(local.ruler)
    others = context.take(READING_ITEMS - 1)
    row = context.prompt(question.number, others, question.number % (others + 1))
    return Case(question, Cell(), local.prepared({**row, "part": question.split}), row["documents"], [row["place"]])
