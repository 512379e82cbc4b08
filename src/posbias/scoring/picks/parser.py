"""The user's own rule for reading a reply: a regular expression, or a function."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from posbias.errors import InputError, brief
from posbias.scoring.picks.names import TIE, Names, Verdict


@dataclass(frozen=True)
class Parser:
    rule: re.Pattern[str] | Callable[[str], object]

    @classmethod
    def of(cls, given: object) -> Self:
        if callable(given) or isinstance(given, re.Pattern):
            return cls(given)
        if not isinstance(given, str) or not given:
            raise InputError(f"--parser must be a regular expression or a function, not {brief(given)}.")
        try:
            return cls(re.compile(given))
        except re.error as error:
            raise InputError(
                f"--parser is no regular expression: {error}. One that works is 'Winner: (\\w+)'."
            ) from None

    @property
    def text(self) -> str:
        """This gives the same parser again, and is empty if no text can."""
        return (
            self.rule.pattern
            if isinstance(self.rule, re.Pattern) and self.rule == re.compile(self.rule.pattern)
            else ""
        )

    def __call__(self, answer: str, labels: Sequence[str], options: Sequence[str]) -> Verdict:
        names = Names(labels, options)
        if isinstance(self.rule, re.Pattern):
            matches = list(self.rule.finditer(answer))
            return _of_match(matches[-1], names) if matches else None
        if (value := self.rule(answer)) is None:
            return None
        if isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < len(labels):
            return int(value)
        if not isinstance(value, str):
            raise InputError(
                f"The parser must return {', '.join(labels)}, 'tie', an index from 0 or None, not {brief(value)}."
            )
        return names.as_value(value)


def _of_match(match: re.Match[str], names: Names) -> Verdict:
    """A group that is named after a verdict gives that. Two numbers are a judge's scores. Otherwise its text counts."""
    matched = (name for name, text in match.groupdict().items() if text is not None)
    if named := [verdict for name in matched if (verdict := names.as_whole(name)) is not None]:
        return named[0] if len(named) == 1 else None
    texts = [text for text in match.groups() if text is not None] if match.re.groups else [match[0]]
    if names.is_judge and len(texts) == 2 and all(re.fullmatch(r"-?\d+(\.\d+)?", text) for text in texts):
        first, second = map(float, texts)
        return TIE if first == second else int(second > first)
    verdicts = {names.as_value(text) for text in texts} - {None}
    return verdicts.pop() if len(verdicts) == 1 else None
