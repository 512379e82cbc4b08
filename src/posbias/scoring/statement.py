"""Which part of a reply states its answer: not a greeting before it, a digression after it, or what it denies."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_PARAGRAPH_BREAK = re.compile(r"\n[^\S\n]*+\n\s*+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s++|\n")
_INVENTED_QUESTION = re.compile(r"\n[ *#]*+(?:Question|Q):")
_ONLY_FORM = re.compile(r"#{1,6} .*|[-*_=\s]{3,}")
_REVIEWS = re.compile(r"[ *#>_-]*+(?:\d+\. )?[*_]*(?:document|passage) \d", re.IGNORECASE)
EMPTY_WORDS = frozenset(
    """a an the i we you your it its this that these those there here is are was be been can could will would have has s
    ve ll m d to of in on at from for with by and or but so as about which what where very good great excellent
    interesting nice question questions answer answers response solution result found find located given provided
    relevant information details based according after reviewing reading looking document documents passage passages
    text context table sure certainly course absolutely okay ok alright hello hi no problem thanks thank got understood
    help easy following below above mentioned stated contains""".split()  # noqa: SIM905
)
_ASSENT = "sure thing|sure|certainly|of course|absolutely|okay|ok|alright"
_INTENTION = "|".join(
    [
        r"let(?: me(?! know)| us|['’]s)",
        r"(?:I|we)(?:['’]ll| will| need to| can (?:help|look|check|answer|find|do))",
        r"(?:I['’]d be |I['’]m |I am )?(?:happy|glad) to",
        r"here(?:['’]s| is| are) (?:what|the answer)",
        r"to (?:find|answer|determine|solve)|thanks?(?: you)? for|step \d|the user",
        r"I(?:['’]ve| have)? (?:found (?:it|the answer)|looked|checked|searched|reviewed|read)",
    ]
)
_ANNOUNCES = re.compile(rf"\W{{0,9}}(?:(?:{_ASSENT}|well|hmm|first|next|now|yes),? )?(?:{_INTENTION})\b", re.IGNORECASE)
_MARKED_ANSWER = re.compile(
    r"^[ *#>_-]*+(?:final |correct )?answer[ *_]*+(?::|$)|\bfinal answer(?: is\b|[ *_]*+:)|<answer>|\\boxed\{",
    re.IGNORECASE | re.MULTILINE,
)
_CONCLUDES = re.compile(
    r"\A\W{0,9}(?:so|thus|therefore|hence|in (?:conclusion|summary|short))\b|\bthe (?:correct |right )?answer is\b",
    re.IGNORECASE,
)

_SOURCE = r"(?:document|passage|doc|source|text|context)"
_CITATION = "|".join(
    [
        rf"\b{_SOURCE} ?[#*]{{0,2}}\d+\b",
        rf"\b{_SOURCE}s \d+(?:(?:,| and|, and) \d+){{0,9}}\b",
        rf"\b(?:one of the|\w+) {_SOURCE}s\b(?= (?:may|mention|say|discuss|refer|talk|contain))",
        r"(?:(?<=[\w.\]])|(?<=[\w.] ))(?<!\bis )\[\d+(?:, ?\d+){0,9}\]",
    ]
)
_DECLINING = (
    r"(?:\b(?:I|we)(?: do not| don['’]t| cannot| can['’]t| could not| couldn['’]t| am unable to|['’]m unable to) "
    r"(?:know|find|tell|say|determine|answer|see|confirm)"
    rf"|\b{_SOURCE}s?(?: provided| given)? (?:do|does|did)(?: not|n['’]t) "
    r"(?:mention|say|contain|state|specify|provide|give)"
    rf"|\bno (?:information|mention|indication)|\bnone of the (?:\w+ )?{_SOURCE}s|\bno one (?:knows|is named))\b"
    r"(?:(?! but | however| although)[^.,;:!?\n])*+"
)
_NOT_AN_ANSWER = re.compile(f"{_CITATION}|{_DECLINING}|\\byes or no\\b", re.IGNORECASE)
_DENIAL = (
    r"(?:\bnot|n['’]t|\brather than|\binstead of) (?:(?:located|situated|based|found) )?"
    r"(?:(?:in|at|on|by|from|the|an?) ){0,2}[*\"'`]{0,3}"
)
_ABSENCE = r"[*\"'`]{0,3} (?:is|was)(?: not|n['’]t) (?:mentioned|named|given|the answer)"
_POLES = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_GOES_ON = "it|they|he|she|this|that|there|the|I|we|because|since|as|based|according|per|and|but|not|although|in"
_YES_OR_NO = re.compile(rf"\b(?:(?:yes|true|false)\b|no\b(?![ -](?!(?:{_GOES_ON})\b)\w))", re.IGNORECASE)


class Statement(NamedTuple):
    paragraphs: list[str]
    is_complete: bool
    """Whether the reply goes on after them, so that cutting its end changed nothing."""


def paragraphs_of(reply: str) -> list[str]:
    """Up to where a base model goes on to invent the next question."""
    text = reply.strip()
    before = _INVENTED_QUESTION.split(text, maxsplit=1)[0]
    return _PARAGRAPH_BREAK.split(text if leads_in(before) else before)


def statement_of(reply: str, question: str = "") -> Statement:
    """From the last mark of an answer, if any, to a paragraph that says something. Conclusions count too."""
    text = "\n\n".join(paragraphs_of(reply))
    marks = [mark.start() for mark in _MARKED_ANSWER.finditer(text) if mark.end() < len(text)]
    rest = text[max(marks, default=0) :].split("\n\n")
    count = next((count for count, paragraph in enumerate(rest, 1) if not leads_in(paragraph, question)), None)
    if count is None:
        return Statement(rest, False)
    conclusions = [paragraph for paragraph in rest[count:] if _CONCLUDES.search(paragraph)]
    return Statement(rest[:count] + conclusions, count < len(rest) or bool(_INVENTED_QUESTION.search(reply)))


def leads_in(paragraph: str, question: str = "") -> bool:
    """Whether it only greets, repeats the question, announces an answer or goes through the documents."""
    text = paragraph.strip()
    if text.rstrip("*_").endswith((":", "：", "...", "…")) or _ONLY_FORM.fullmatch(text) or _REVIEWS.match(text):
        return True
    known = EMPTY_WORDS.union(re.findall(r"\w+", question.casefold()))

    def says_nothing(sentence: str) -> bool:
        words = re.findall(r"\w+", re.sub(_CITATION, " ", sentence, flags=re.IGNORECASE).casefold())
        is_greeting = sentence.endswith(("!", "！")) and len(words) <= 3
        return is_greeting or bool(_ANNOUNCES.match(sentence)) or (known.issuperset(words) and words != ["no"])

    sentences = _SENTENCE_END.split(text)
    is_plan = bool(_ANNOUNCES.match(text)) and len(sentences[0].split()) > 3
    return is_plan or all(map(says_nothing, sentences))


def asserted(text: str, answers: Sequence[str]) -> str:
    """`text` without its citations, what it declines to say, and any of the `answers` that it denies."""
    if not any(map(_NOT_AN_ANSWER.search, answers)):
        text = _NOT_AN_ANSWER.sub(" … ", text)
    for answer in answers:
        if not any(re.search(_DENIAL + re.escape(answer), other, re.IGNORECASE) for other in answers):
            text = re.sub(
                rf"{_DENIAL}{re.escape(answer)}(?!\w)|{re.escape(answer)}{_ABSENCE}", " … ", text, flags=re.IGNORECASE
            )
    return text


def is_yes_or_no(answers: Sequence[str]) -> bool:
    return bool(answers) and all(answer.casefold().strip(" .!") in _POLES for answer in answers)


def yes_or_no(text: str) -> str | None:
    """The first that the text says. The "no" of "no port" is no answer."""
    found = _YES_OR_NO.search(text)
    return _POLES.get(found[0].casefold()) if found else None
