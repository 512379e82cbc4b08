"""What `posbias predict` takes from a result of `profile`, carried to another length."""

import shlex
from dataclasses import dataclass

import numpy as np

from posbias.errors import InputError
from posbias.runs.result import Result, summary_of
from posbias.schema import Fields
from posbias.stats.distances import Floats
from posbias.theory.mixing import TOKEN_ENERGY, at_length, mixing


@dataclass(frozen=True)
class MeasuredModel:
    result: Result

    def __post_init__(self) -> None:
        if self.summary["kind"] != "profile" or not self.summary["mixing"]:
            raise InputError(
                "--mixing-from needs a result of `posbias profile` that has rollouts. Make one with --out."
            )

    @property
    def summary(self) -> Fields:
        return summary_of(self.result)

    @property
    def length(self) -> int:
        return int(self.summary["settings"]["length"])

    @property
    def rule(self) -> str:
        return str(self.summary["settings"]["mixing_rule"])

    def moments(self, length: int) -> Floats:
        """Give `[prompts, layers, 3]`: the sums over the positions of prompts that have `length` tokens."""
        if self._holds_for(length):
            return self._column("moments")
        return at_length(self._column("moments"), self._first(length), self._tokens[:, None, None], length)

    def mixing(self, length: int) -> Floats:
        measured = np.array(self.summary["mixing"])
        if self._holds_for(length):
            return measured
        if self.rule == TOKEN_ENERGY:  # each position has a mixing of its own, and these add up
            tokens, first = self._tokens[:, None], mixing(self._first(length), self.rule)
            by_prompt = at_length(self._column("mixing") * tokens, first, tokens, length) / length
        else:
            by_prompt = mixing(self.moments(length), self.rule)
        return np.where(measured > 0, by_prompt.mean(axis=0).clip(0, 1), 0)

    def _holds_for(self, length: int) -> bool:
        """With whole prompts, the `length` of the run counts bins. Only a run that lacks the sums is taken by it."""
        return length == self.length and ((self._tokens == length).all() or "first_moments" not in self.result.rows[0])

    def _column(self, name: str) -> Floats:
        return np.array([row[name] for row in self.result.rows])

    @property
    def _tokens(self) -> Floats:
        return np.array([len(row["tokens"]) for row in self.result.rows], dtype=np.float64)

    def _first(self, length: int) -> Floats:
        if "first_moments" in self.result.rows[0]:
            return self._column("first_moments")
        model = shlex.quote(self.summary["settings"]["model"])
        raise InputError(
            f"The mixing in --mixing-from holds for {self.length:,} tokens, and that result lacks the sums that carry "
            f"it to {length:,}. Measure it again into a new folder, with the same data and options: "
            f"`posbias profile {model} --length {self.length} --out FOLDER`."
        )
