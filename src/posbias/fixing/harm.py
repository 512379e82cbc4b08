"""What a change of the weights costs: its loss on ordinary text, and the skills that no fit practises."""

import math
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Any

import numpy as np
import torch

from posbias.accuracy.budget import Load
from posbias.accuracy.columns import Column
from posbias.accuracy.counting import Ruler
from posbias.accuracy.readers.local import Local
from posbias.accuracy.scores import Cell
from posbias.accuracy.tasks.trials import Trial
from posbias.corpus.documents import Documents
from posbias.corpus.sources import Data
from posbias.corpus.windows import CHARACTERS_A_TOKEN, encoder_of, packed
from posbias.errors import InputError
from posbias.fixing import skills
from posbias.fixing.candidates import NO_CHANGE, Candidate, WeightChange
from posbias.fixing.cases import Case
from posbias.fixing.examiner import Examiner
from posbias.fixing.splits import TEST, TRAIN, VALIDATION, Question
from posbias.models.decoding.generation import as_batch
from posbias.models.divergence import divergence, log_probabilities
from posbias.runs.run import Run
from posbias.runs.storage.rows import Measured, fingerprint
from posbias.schema import Row

_TEXTS, _TEXT_TOKENS = {VALIDATION: 16, TEST: 24, TRAIN: 24}, 160
_MOST_PASSAGES, _SPARE = 400, 1.1
PROMPTS = {VALIDATION: 15, TEST: 40}
"""Each skill has so many."""
REPLY_TOKENS = 32
"""Their replies may take so many, even where those of the task get fewer. Cut short, they would fail on both sides."""


def own_passages(question: Question, ruler: Ruler) -> tuple[list[str], list[str]]:
    """Give documents of the user's data that can serve as the ordinary text, if there are enough, and further ones."""
    passages = list(map(str, islice(question.trial.others(), _MOST_PASSAGES))) if question.task.has_documents else []
    sizes, needed = accumulate(map(ruler.count, passages)), _SPARE * _TEXT_TOKENS * sum(_TEXTS.values())
    count = next((count for count, size in enumerate(sizes, 1) if size >= needed), 0)
    return passages[:count], passages[count:]


class HarmCheck:
    """It has the `texts` of each split, and the `cases` of the skills for those of the `splits` that judge."""

    def __init__(self, run: Run, local: Local, text: Data, seed: int, splits: Sequence[str]) -> None:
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
        self.cases = {
            split: [_case(split, skill, n, local, seed) for skill in skills.PROBES for n in range(PROMPTS[split])]
            for split in splits
        }

    def load(self, split: str, limit: int) -> Load:
        """Give that of asking one candidate. Of the replies, it counts what may go beyond `limit`."""
        load = Load.of(case.prompt for case in self.cases.get(split, ()))
        return load._replace(reply_tokens=load.requests * max(REPLY_TOKENS - limit, 0))

    def measure(self, examiner: Examiner, split: str, candidates: Sequence[Candidate]) -> None:
        """Add the scores of those that change the weights, and of no change."""
        own = [one for one in candidates if one is NO_CHANGE or isinstance(one, WeightChange)]
        for candidate in own:
            self.loss(examiner, split, candidate)
        room = examiner.asker.reader.room([case.prompt for case in self.cases[split]])
        least = REPLY_TOKENS if room is None else min(REPLY_TOKENS, room)
        examiner.with_fixed_limit(least).examine(self.cases[split], own, is_bare=True)

    def loss(self, examiner: Examiner, split: str, candidate: Candidate) -> list[float]:
        """In the validation, the same pass gives the divergence. That of the test is taken before any export."""
        fields = ("loss", "kl") if split == VALIDATION or candidate is NO_CHANGE else ("loss",)
        return self._read(examiner, split, candidate, fields)

    def divergence(self, examiner: Examiner, split: str, candidate: Candidate) -> None:
        self._read(examiner, split, candidate, ("kl",))

    def _read(self, examiner: Examiner, split: str, candidate: Candidate, fields: Sequence[str]) -> list[float]:
        """Add the `fields` of each text to its row and to the scores, and give the first of them."""
        model, column = examiner.asker.reader.model, Column(candidate.name)

        def measured(batch: Sequence[Row]) -> Measured:
            texts = (as_batch(model, row["tokens"].tolist()) for row in batch)
            return Measured([column.written(_measure(model, tokens, candidate, fields)) for tokens in texts])

        indices, label = examiner.rows.place(self.texts[split]), f"Reading ({candidate.name}, {split} text)"
        rows = self._run.measure(
            examiner.rows.at(indices), measured, gives=column.key(fields[0]), batch_size=1, label=label
        )
        for number, row in enumerate(map(column.read, rows)):
            examiner.scores.add(f"{split} text", candidate.name, number, Cell(), {name: row[name] for name in fields})
        return [row[column.key(fields[0])] for row in rows]


@torch.no_grad()
def _measure(model: Any, tokens: torch.Tensor, candidate: Candidate, fields: Sequence[str]) -> Row:
    with candidate.applied(model):
        logs = log_probabilities(model, tokens)
    values = {"loss": float(-logs[:-1].gather(1, tokens[0, 1:, None].to(logs.device)).mean()), "kl": 0.0}
    if candidate is NO_CHANGE and math.isnan(values["loss"]):
        raise InputError("The model's logits are not finite. Pass --dtype float32.")
    if "kl" in fields and candidate is not NO_CHANGE:
        values["kl"] = float(divergence(log_probabilities(model, tokens), logs).mean())
    return {name: values[name] for name in fields}


def _case(split: str, skill: str, number: int, local: Local, seed: int) -> Case:
    part = f"{split} {skill}"
    probe = skills.PROBES[skill](number, np.random.default_rng([seed, number, *part.encode()]))
    trial = Trial(probe.question, [probe.answer], [probe.text], iter(()))
    row = skills.TASK.in_order(number, trial, trial.relevant, [0], local.ruler)
    prompt = local.prepared({**row, "part": part, "pattern": probe.pattern})
    return Case(Question(part, number, skills.TASK, trial), Cell(), prompt, trial.relevant, [0])
