"""Lessons against order bias. The rotations of a question are to agree, on what the model favours over all of them.

No label is needed, and so none is learnt.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from posbias.accuracy.readers.prompter import Prompter
from posbias.errors import NotApplicable
from posbias.fixing.fit.lessons import Exchange, exchange_of
from posbias.fixing.fit.packing import Reach, reply_logits
from posbias.models.decoding.trees import common_length
from posbias.schema import Row
from posbias.stats.distances import Floats, normalise

QUESTIONS_A_STEP = 6
_MOST_ROTATIONS, _LESSON_TOKENS = 4, 2048
_SHARPNESS, _UNREST_WEIGHT, _LEAST_SPREAD = 2, 4.0, 0.05


@dataclass(frozen=True)
class Rotations:
    exchanges: Sequence[Exchange]
    """Each prompt goes up to the token that tells the labels apart."""
    labels: Sequence[Sequence[int]]
    """For each prompt, this has that token of each option, in the order of the data."""
    target: Floats

    def loss(self, model: Any, reach: Reach | None, kept: Sequence[int]) -> Tensor:
        """Give that of the rotations that are `kept`, which with a `reach` share one pass."""
        exchanges = [self.exchanges[at] for at in kept]
        passes = [exchanges] if reach else [[one] for one in exchanges]
        logs = torch.cat([reply_logits(model, own, reach) for own in passes]).log_softmax(dim=-1)
        logs = logs.gather(1, torch.tensor([self.labels[at] for at in kept], device=logs.device))
        return -(logs * logs.new_tensor(self.target)).sum(dim=1).mean() + _UNREST_WEIGHT * _unrest(logs)


def _unrest(logs: Tensor) -> Tensor:
    """Give the share of the options' spread that changes between the rotations. Mere doubt does not lower it."""
    centred = logs - logs.mean(dim=1, keepdim=True)
    return centred.var(dim=0, correction=0).mean() / (centred.square().mean() + _LEAST_SPREAD)


def rotations_of(length: int, options: int) -> int:
    """A lesson has so many, and all are in memory at once."""
    return min(max(_LESSON_TOKENS // length, 2), _MOST_ROTATIONS, options)


@dataclass(frozen=True)
class OrderLessons:
    questions: Sequence[Rotations]
    length: int
    """The tokens of the longest prompt."""

    @property
    def rotations(self) -> int:
        return rotations_of(self.length, len(self.questions[0].exchanges))

    def parts(self, model: Any, reach: Reach | None, step: int, seed: Sequence[int]) -> list[Callable[[], Tensor]]:
        """Every question has its turn before any comes again."""

        def part(turn: int) -> Tensor:
            round_, place = divmod(turn, len(self.questions))
            at = int(np.random.default_rng([*seed, round_]).permutation(len(self.questions))[place])
            question = self.questions[at]
            kept = np.random.default_rng([*seed, round_, turn + 1]).permutation(len(question.exchanges))
            return question.loss(model, reach, kept[: self.rotations].tolist()) / QUESTIONS_A_STEP

        return [partial(part, step * QUESTIONS_A_STEP + number) for number in range(QUESTIONS_A_STEP)]


def order_lessons(rows: Sequence[Row], prompter: Prompter, given: str) -> OrderLessons:
    """`rows` are the unchanged model's scored replies to each rotation."""
    questions = []
    for _, group in groupby(rows, key=lambda row: row["document"]):
        rotations = list(group)
        if (weights := np.sum(list(map(_by_option, rotations)), axis=0)).any():
            exchanges, labels = zip(*(_up_to_the_label(row, prompter, given) for row in rotations), strict=True)
            questions.append(Rotations(exchanges, labels, normalise(weights**_SHARPNESS)))
    if not questions:
        raise NotApplicable("the model picks no option of any question")
    return OrderLessons(questions, max(len(one.exchanges[0].prompt) for one in questions))


def _up_to_the_label(row: Row, prompter: Prompter, given: str) -> tuple[Exchange, list[int]]:
    prompt, first = exchange_of(prompter, row["prompt"], given, row["labels"][0])
    replies = [prompter.reply_tokens(row["prompt"], row["labels"][at]) for at in np.argsort(row["order"])]
    shared = min(common_length(first[:-1], reply[:-1]) for reply in replies)
    if len(set(tokens := [reply[shared] for reply in replies])) < len(tokens):
        raise NotApplicable("no one token tells the labels apart, as it would with {letter} in --item-template")
    return Exchange(prompt + first[:shared], [first[shared]]), tokens


def _by_option(row: Row) -> list[float]:
    """Give each option's probability, in the order of the data. Without those, the pick has it all."""
    logs, count = row.get("label_log_probabilities"), len(row["order"])
    by_letter = softmax(logs) if logs else np.arange(count) == row["pick"]
    return [float(by_letter[row["order"].index(option)]) for option in range(count)]
