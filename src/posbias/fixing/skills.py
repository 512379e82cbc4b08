"""Short prompts for skills that no fit practises, and that a corrected model must keep. A pattern scores each reply."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posbias.accuracy.tasks.base import Rule, Task, by_score
from posbias.accuracy.tasks.trials import Source, Trials
from posbias.accuracy.tasks.wording import Wording
from posbias.schema import Row


class Probe(NamedTuple):
    text: str
    question: str
    answer: str
    """This is one right reply."""
    pattern: str
    """A right reply has a match of this."""


_VALUES = {
    "day": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "number": "23 27 34 38 41 46 52 59 63 68 75 87",
    "place": "kitchen garage library cellar attic lobby garden workshop canteen office",
    "thing": "ladder kettle printer lamp blanket camera basket hammer mirror wallet bicycle pillow",
    "food": "soup salad noodles pancakes rice pizza curry cheese",
}
# A heading, and then facts as (kind of value, sentence, question).
_NOTES = {
    "Subject: change of plan": (
        ("day", "Sorry all, we have had to move the meeting to {}.", "On which day is the meeting now?"),
        ("place", "Please come straight to the {}.", "Where should people go?"),
        ("thing", "Could someone bring the {} along?", "What should someone bring?"),
    ),
    "Support ticket": (
        ("thing", "Customer: My {} arrived broken.", "What arrived broken?"),
        ("number", "Agent: We will refund {} euros.", "How many euros will be refunded?"),
        ("day", "Agent: A courier will call on {}.", "When will the courier call?"),
    ),
    "Note on the fridge": (
        ("food", "- dinner tonight: {}", "What is for dinner?"),
        ("place", "- I left the keys in the {}", "Where are the keys?"),
        ("day", "- bins go out on {}", "When do the bins go out?"),
    ),
    "Minutes of the club": (
        ("number", "1. Present: {} members.", "How many members were present?"),
        ("thing", "2. We agreed to buy a new {}.", "What will the club buy?"),
        ("food", "3. At the summer party we will serve {}.", "What will be served at the party?"),
    ),
    "For sale": (
        ("thing", "I am selling my old {}, hardly used.", "What is for sale?"),
        ("number", "The price is {} dollars, no offers.", "How many dollars does it cost?"),
        ("day", "You can pick it up on {} only.", "When can it be picked up?"),
    ),
}
_IF_MISSING = 'If the note does not say, reply "not stated".'
_SAYS_MISSING = (
    r"(?i)\b(not|n't|never)\b.{0,30}\b(stated?|say|said|mention|specif|provide|give|indicate|include|know|listed)"
    r"|n't (say|state|mention|specify|know)|\bno (information|mention)|\b(unknown|unspecified|unclear)\b"
)
# An instruction, a right reply, and the pattern, each with {0} and {1} for two words, and {2} for the first as CAPS.
# Replies to one form succeed or fail together, so there are as many forms as the proof has prompts.
_INSTRUCTIONS = (
    ("Reply with just the word {0}.", "{0}", r"(?i)\A\W*{0}\W*\Z"),
    ("Write the word {0} in capital letters.", "{2}", r"\b{2}\b"),
    ("Write one short sentence that has the words {0} and {1}.", "A {0} and a {1}.", r"(?is)\A(?=.*{0})(?=.*{1})"),
    ("Is a {0} an animal? Answer only yes or no.", "No.", r"(?i)\A\W*no\W*\Z"),
    ("Give the words {0} and {1} as a list with bullet points.", "- {0}\n- {1}", r"(?im)^\s*[-*•].*\n\s*[-*•].*{1}"),
    ('Reply in JSON, with the key "item" and the value "{0}".', '{{"item": "{0}"}}', r'"item":\s*"{0}"'),
    ('Say what a {0} is for. Begin with the word "Well".', "Well, it helps.", r"\A\W*Well\b"),
    ("Ask me a question about a {0}.", "Is it your {0}?", r"(?i){0}.*\?"),
    ('Replace {0} with {1} in this sentence: "I lost my {0}."', "I lost my {1}.", r"(?i)I lost my {1}"),
    ("Describe a {0} in at most ten words.", "It is a useful thing.", r"\A\W*(\w+\W+){{1,9}}\w+\W*\Z"),
    ("Write the plural of {0}.", "{0}s", r"(?i)\b{0}s\b"),
    ("Write {2} in small letters.", "{0}", r"\b{0}\b"),
    ("Write the word {0} three times.", "{0} {0} {0}", r"(?is)({0}.*){{3}}"),
    ("Join {0} and {1} with a hyphen.", "{0}-{1}", r"(?i){0}-{1}"),
    ("Write the word {0} in bold, with asterisks.", "**{0}**", r"(?i)\*\*{0}\*\*"),
    ("Make a hashtag from the word {0}.", "#{0}", r"(?i)#{0}"),
    ("Give a name for a .txt file about a {0}.", "{0}.txt", r"\w\.txt\b"),
    ("Can a {0} be bought? Start your reply with yes or no.", "Yes, it can.", r"(?i)\A\W*yes\b"),
    ("Apologise for breaking my {0}.", "I am sorry.", r"(?i)sorry|apolog"),
    ("Thank me for the {0}.", "Thank you.", r"(?i)\bthank(s| you)"),
    ("Wish my {0} a happy birthday.", "Happy birthday!", r"(?i)happy birthday"),
    ('Compare a {0} with a {1}, and use the word "but".', "Both help, but one more.", r"(?i)\bbut\b"),
    ('Write a letter about a {0} that begins with "Dear".', "Dear all,", r"\A\W*Dear\b"),
    ('Write a sentence that begins with "My {0}".', "My {0} is old.", r"\A\W*My {0}"),
    ("Write a sentence about a {0} that has a number in digits.", "My {0} is 2.", r"(?is)\A(?=.*{0})(?=.*\d)"),
    ("Write a sentence about a red {0}.", "The {0} is red.", r"(?is)\A(?=.*{0})(?=.*\bred\b)"),
    ("Give a price for a {0}, with the $ sign.", "$20", r"\$\s?\d"),
    ("Write a heading about a {0}, after a # sign.", "# The {0}", r"(?im)^\s*#+.*{0}"),
    ("Make up a web address for a {0} shop.", "{0}.com", r"(?i)\w\.(com|net|org|shop)\b"),
    ("Make up an email address with the word {0}.", "{0}@example.com", r"\w@\w+\.\w"),
    ('Make this negative: "I have a {0}."', "I have no {0}.", r"(?i)(not|n't) have a {0}|have no {0}"),
    ('Put this in the future tense: "I buy a {0}."', "I will buy a {0}.", r"(?i)(will|'ll|going to) buy"),
    ('Turn this into a question: "This is your {0}."', "Is this your {0}?", r"(?i)your {0}\?"),
    ('Remove the word "old" from this: "I sold my old {0}."', "I sold my {0}.", r"(?i)sold my {0}"),
    ('Add the word "new" to this: "I want a {0}."', "I want a new {0}.", r"(?i)want a new {0}"),
    ("Swap these two words: {0} {1}", "{1} {0}", r"(?i)\A\W*{1}\W+{0}"),
    ("Write only the last of these words: {0}, {1}.", "{1}", r"(?i)\A\W*{1}\W*\Z"),
    ("Write JavaScript that logs the word {0}.", 'console.log("{0}")', r"console\.log\("),
    ("Write a dialogue between a {0} and a {1}.", "{0}: Hello.", r"(?im)^\W*({0}|{1})\W*:"),
    ('Reply "OK" if you have read the word {0}.', "OK", r"(?i)\A\W*ok(ay)?\b"),
)


def _from_note(number: int, generator: np.random.Generator, *, is_missing: bool) -> Probe:
    heading, facts = list(_NOTES.items())[number % len(_NOTES)]
    values, asked = [str(generator.choice(_VALUES[kind].split())) for kind, *_ in facts], generator.integers(len(facts))
    lines = [sentence.format(value) for (_, sentence, _), value in zip(facts, values, strict=True)]
    if is_missing:
        del lines[asked]
        return Probe("\n".join([heading, *lines]), f"{facts[asked][2]} {_IF_MISSING}", "not stated", _SAYS_MISSING)
    # A copy of the note would hold the answer too, so that has to come in the reply's first line.
    return Probe("\n".join([heading, *lines]), facts[asked][2], values[asked], rf"(?i)\A\s*.*\b{values[asked]}\b")


def _instruction(number: int, generator: np.random.Generator) -> Probe:
    one, other = generator.choice(_VALUES["thing"].split(), 2, replace=False)
    forms = _INSTRUCTIONS[number % len(_INSTRUCTIONS)]
    return Probe("Follow this instruction exactly.", *(form.format(one, other, one.upper()) for form in forms))


PROBES: dict[str, Callable[[int, np.random.Generator], Probe]] = {
    "reading": lambda number, generator: _from_note(number, generator, is_missing=False),
    "instructions": _instruction,
    "missing": lambda number, generator: _from_note(number, generator, is_missing=True),
}


class _ByPattern(Task):
    def graded(self, answer: str, row: Row, rule: Rule, *, is_unfinished: bool) -> Row:
        return by_score(float(re.search(row["pattern"], answer) is not None))


def _no_trials(source: Source) -> Trials:
    yield from ()


TASK: Task = _ByPattern(_no_trials, Wording("{context}\n\n{question}"))
