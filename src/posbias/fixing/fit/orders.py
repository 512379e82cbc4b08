"""Lessons against order bias. In every rotation of a question, the model is to pick what it picks over all of them.

No label is needed, and so none is learnt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.special import softmax

from posbias.accuracy.readers.prompter import Prompter
from posbias.errors import NotApplicable
from posbias.fixing.fit.lessons import Exchange, exchange_of
from posbias.schema import Row

QUESTIONS_A_STEP = 4


@dataclass(frozen=True)
class OrderLessons:
    questions: Sequence[list[Exchange]]

    def __call__(self, generator: np.random.Generator) -> list[Exchange]:
        rotations = self.questions[int(generator.integers(len(self.questions)))]
        return [rotations[at] for at in generator.permutation(len(rotations))]


def order_lessons(rows: Sequence[Row], prompter: Prompter, given: str) -> OrderLessons:
    """`rows` are the unchanged model's scored replies to each rotation. A question needs one favourite."""
    questions = []
    for _, group in groupby(rows, key=lambda row: row["document"]):
        rotations = list(group)
        weights = np.sum(list(map(_by_option, rotations)), axis=0)
        if len(favourites := np.flatnonzero(weights == weights.max())) == 1:
            labels = (row["labels"][row["order"].index(favourites[0])] for row in rotations)
            pairs = zip(rotations, labels, strict=True)
            questions.append([exchange_of(prompter, row["prompt"], given, label) for row, label in pairs])
    if not questions:
        raise NotApplicable("the model favours no option of any question")
    return OrderLessons(questions)


def _by_option(row: Row) -> list[float]:
    """Give each option's probability, in the order of the data. Without those, the pick has it all."""
    logs, count = row.get("label_log_probabilities"), len(row["order"])
    by_letter = softmax(logs) if logs else np.arange(count) == row["pick"]
    return [float(by_letter[row["order"].index(option)]) for option in range(count)]
