"""The documents of a question's row, in the layouts of the common data sets and libraries."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from posbias.corpus.cells import field, folded, is_blank, structured, whole_characters
from posbias.errors import InputError, brief

_TEXTS = ("text", "page_content", "paragraph_text", "passage_text", "sentences", "content")
_MARKS = ("isgold", "is_gold", "gold", "is_supporting", "is_selected", "is_relevant", "relevant")
_YES, _NO = ("true", "yes", "y", "t", "1", "1.0"), ("false", "no", "n", "f", "0", "0.0", "none", "nan", "")


class Item(str):
    """The text of one item of a prompt, which also knows what it was made from."""

    fields: Mapping[str, Any]
    """What an item template can name."""
    original: Any
    """The item as the data has it."""

    @classmethod
    def of(cls, text: str, fields: Mapping[str, Any], original: Any = None) -> "Item":
        item = cls(text)
        item.fields, item.original = fields, text if original is None else original
        return item


class Passage(NamedTuple):
    title: str | None
    body: str
    marked: bool
    """Whether the data says that it is relevant."""
    fields: Mapping[str, Any]
    original: Any

    def item(self, beside: Mapping[str, Any]) -> Item:
        """`beside` are fields that it has only for want of its own."""
        fields = {**beside, **self.fields, "text": self.body, **({"title": self.title} if self.title else {})}
        text = whole_characters(f"{self.title}: {self.body}" if self.title else self.body)
        return Item.of(text, fields, self.original)


def passages_in(cell: Any, where: str) -> list[Passage]:
    """From one document or a list of them. Blank ones are left out."""
    value = structured(cell)
    if isinstance(cell, str) and not _is_documents(value):
        if cell.lstrip().startswith(("['", '["', "[{")) and cell.rstrip().endswith("]") and value is cell:
            raise InputError(f"{where}: cannot read the list {brief(cell)}. If it was shortened, export it as JSON.")
        value = cell
    if isinstance(value, dict) and isinstance(texts := _body(value), list) and _is_by_column(value, texts):
        columns = {name: cells for name, cells in value.items() if isinstance(cells, list) and len(cells) == len(texts)}
        value = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    found = [_passage(item, where) for item in (value if isinstance(value, list) else [value]) if not is_blank(item)]
    return [passage for passage in found if passage.body]


def _is_documents(value: Any) -> bool:
    """A passage that happens to be valid JSON, such as a footnote's `[1]` or a record, stays text."""
    if isinstance(value, dict):
        return _body(value) is not None
    return isinstance(value, list) and all(isinstance(item, str | dict | list | None) for item in value)


def _is_by_column(value: Mapping[str, Any], texts: list[Any]) -> bool:
    """As `datasets` has a list of documents: `{"title": [...], "text": [...]}`."""
    return not isinstance(field(value, "title"), str) and all(isinstance(text, str | list) for text in texts)


def _body(document: Mapping[str, Any]) -> Any:
    return next((text for name in _TEXTS if (text := field(document, name)) is not None), None)


def _passage(document: Any, where: str) -> Passage:
    title, text, marked, named, original = None, document, False, {}, getattr(document, "original", document)
    if isinstance(document, list) and len(document) == 2:  # HotpotQA: a title and its sentences
        title, text = document
    elif isinstance(document, dict):
        document = document["kwargs"] if isinstance(document.get("kwargs"), dict) else document  # LangChain's `dumpd`
        document = document["node"] if isinstance(document.get("node"), dict) else document  # LlamaIndex's nodes
        named = {**(about if isinstance(about := document.get("metadata"), dict) else {}), **document}
        read = named if "page_content" in document else document
        title, text = field(read, "title"), _body(document)
        marked = any(_is_true(field(read, name), name, where) for name in _MARKS)
    if isinstance(text, list) and all(isinstance(sentence, str) for sentence in text):
        text = " ".join(sentence.strip() for sentence in text)
    if not isinstance(text, str):
        raise InputError(
            f"{where}: a document must be text, or have a text field, not {brief(document)}. Mend that row."
        )
    return Passage(None if is_blank(title) else str(title), text.strip(), marked, named, original)


def _is_true(mark: object, name: str, where: str) -> bool:
    if isinstance(mark, str) and folded(mark) not in _YES + _NO:
        raise InputError(f"{where}: {name} must be true or false, not {brief(mark)}. Mend that row.")
    return folded(mark) in _YES if isinstance(mark, str) else not is_blank(mark) and bool(mark)


def supporting_titles(cell: Any) -> set[str]:
    """HotpotQA names its relevant documents apart, as pairs of a title and a sentence's number."""
    facts = structured(cell)
    if isinstance(facts, dict):
        return set(map(str, facts.get("title") or ()))
    return {str(fact[0]) for fact in facts if isinstance(fact, list) and fact} if isinstance(facts, list) else set()
