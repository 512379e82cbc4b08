"""Lessons against order bias. The rotations of a question are to agree, on what the model favours over all of them.

No label is needed, and so none is learnt.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from posbias.accuracy.readers.prompter import Prompter
from posbias.errors import NotApplicable
from posbias.fixing.fit.lessons import Exchange, exchange_of
from posbias.fixing.fit.packing import Reach, reply_logits
from posbias.fixing.splits import Question
from posbias.models.decoding.trees import common_length
from posbias.schema import Row
from posbias.stats.distances import Floats, normalise

QUESTIONS_A_STEP = 12
_MOST_ROTATIONS, _LESSON_TOKENS = 4, 2048
_SHARPNESS, _UNREST_WEIGHT, _LEAST_SPREAD = 2, 4.0, 0.05


@dataclass(frozen=True)
class Rotations:
    exchanges: Sequence[Exchange]
    """Each prompt goes up to the token that tells the labels apart."""
    labels: Sequence[Sequence[int]]
    """For each prompt, this has that token of each option, in the order of the data."""
    target: Floats

    def loss(self, model: Any, reach: Reach | None) -> Tensor:
        """With a `reach`, the rotations share one pass."""
        passes = [self.exchanges] if reach else [[one] for one in self.exchanges]
        logs = torch.cat([reply_logits(model, own, reach) for own in passes]).log_softmax(dim=-1)
        logs = logs.gather(1, torch.tensor(self.labels, device=logs.device))
        return -(logs * logs.new_tensor(self.target)).sum(dim=1).mean() + _UNREST_WEIGHT * _unrest(logs)


def _unrest(logs: Tensor) -> Tensor:
    """Give the share of the options' spread that changes between the rotations. Mere doubt does not lower it."""
    centred = logs - logs.mean(dim=1, keepdim=True)
    return centred.var(dim=0, correction=0).mean() / (centred.square().mean() + _LEAST_SPREAD)


def rotations_of(length: int, options: int) -> int:
    """A lesson has so many, and all are in memory at once."""
    return min(max(_LESSON_TOKENS // length, 2), _MOST_ROTATIONS, options)


class Favoured(NamedTuple):
    question: Question
    target: Floats
    """The weight of each option, in the order of the data."""


@dataclass(frozen=True)
class OrderLessons:
    questions: Sequence[Favoured]
    prompter: Prompter
    given: str
    length: int
    """The tokens of the longest prompt."""

    def __call__(self, generator: np.random.Generator, at: int = 0) -> Rotations:
        """The options are shuffled first, so that a question which comes again has other prompts."""
        question, target = self.questions[at]
        shuffled, shifts = generator.permutation(len(target)), generator.permutation(len(target))
        orders = [np.roll(shuffled, shift).tolist() for shift in shifts[: rotations_of(self.length, len(target))]]
        exchanges, labels = zip(*(self._up_to_the_label(question, order) for order in orders), strict=True)
        return Rotations(exchanges, labels, target)

    def parts(self, model: Any, reach: Reach | None, step: int, seed: Sequence[int]) -> list[Callable[[], Tensor]]:
        """Every question has its turn before any comes again."""

        def part(turn: int) -> Tensor:
            round_, place = divmod(turn, len(self.questions))
            at = int(np.random.default_rng([*seed, round_]).permutation(len(self.questions))[place])
            return self(np.random.default_rng([*seed, round_, turn + 1]), at).loss(model, reach) / QUESTIONS_A_STEP

        return [partial(part, step * QUESTIONS_A_STEP + number) for number in range(QUESTIONS_A_STEP)]

    def _up_to_the_label(self, question: Question, order: Sequence[int]) -> tuple[Exchange, list[int]]:
        wording, trial = question.task.wording, question.trial
        text, labels = wording.text(trial.question, [trial.ranking[at] for at in order]), wording.labels(len(order))
        prompt, first = exchange_of(self.prompter, text, self.given, labels[0])
        replies = [self.prompter.reply_tokens(text, labels[at]) for at in np.argsort(order)]
        shared = min(common_length(first[:-1], reply[:-1]) for reply in replies)
        if len(set(tokens := [reply[shared] for reply in replies])) < len(tokens):
            raise NotApplicable("no one token tells the labels apart, as it would with {letter} in --item-template")
        return Exchange(prompt + first[:shared], [first[shared]]), tokens


def favoured(questions: Sequence[Question], rows: Sequence[Row]) -> list[Favoured]:
    """`rows` are the unchanged model's scored replies to each rotation of the `questions`."""
    found = []
    for question, (_, rotations) in zip(questions, groupby(rows, key=lambda row: row["document"]), strict=True):
        if (weights := np.sum(list(map(_by_option, rotations)), axis=0)).any():
            found.append(Favoured(question, normalise(weights**_SHARPNESS)))
    if not found:
        raise NotApplicable("the model picks no option of any question")
    return found


def _by_option(row: Row) -> list[float]:
    """Give each option's probability, in the order of the data. Without those, the pick has it all."""
    logs, count = row.get("label_log_probabilities"), len(row["order"])
    by_letter = softmax(logs) if logs else np.arange(count) == row["pick"]
    return [float(by_letter[row["order"].index(option)]) for option in range(count)]
