"""How a question and its items become the text of a prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from posbias.accuracy.tasks.templates import filled, letter


@dataclass(frozen=True)
class Wording:
    template: str
    """It has `{context}` and `{question}`."""
    separator: str = "\n"
    opening: str = ""
    closing: str = ""
    label: str = ""
    """This stands before each item, with its `{number}` or `{letter}`."""
    item_template: str | None = None

    def text(self, question: str, items: Sequence[str]) -> str:
        head, tail = self.frame(question)
        return head + self.joined(items) + tail

    def marked(
        self, question: str, items: Sequence[str], places: Sequence[int], lead: str = ""
    ) -> tuple[str, list[int]]:
        """Give the text, and where in it the items at `places` start and stop. `lead` goes just before the context."""
        (head, tail), first, end = self.frame(question, lead), places[0], places[-1] + 1
        before = head + self.joined(items[:first])
        through = before + self.joined(items[first:end], first + 1)
        return through + self.joined(items[end:], end + 1) + tail, [len(before + self.lead(first + 1)), len(through)]

    def frame(self, question: str, lead: str = "") -> tuple[str, str]:
        before, after = (part.replace("{question}", question) for part in self.template.split("{context}"))
        return before + lead + self.opening, self.closing + after

    def context(self, items: Sequence[str]) -> str:
        return self.opening + self.joined(items) + self.closing

    def joined(self, items: Sequence[str], first: int = 1, cut: Callable[[str], str] = str) -> str:
        return "".join(self.lead(number) + cut(self._body(number, item)) for number, item in enumerate(items, first))

    def lead(self, number: int) -> str:
        """Give what stands between an item and the one before."""
        label = self.label.format(number=number, letter=letter(number))
        return self.separator + label if number > 1 else label

    def labels(self, count: int) -> list[str]:
        name = letter if "{letter}" in (self.item_template or self.label) else str
        return [name(number) for number in range(1, count + 1)]

    def _body(self, number: int, item: str) -> str:
        return item if self.item_template is None else filled(self.item_template, number, item)
