"""A fix of a tiny model, at sizes that take a moment."""

import pytest

import posbias
from posbias.fixing import harm
from tests.tiny_models import tiny, tokenizer

SMALL = {"steps": 3, "trials": 8, "positions": 2, "items": 6, "max_new_tokens": 3, "quiet": True}


@pytest.fixture
def small(monkeypatch):
    shrink(monkeypatch)


def shrink(monkeypatch):
    monkeypatch.setattr(harm, "PROMPTS", dict.fromkeys(harm.PROMPTS, 8))
    monkeypatch.setattr(harm, "REPLY_TOKENS", 1)
    monkeypatch.setattr("posbias.fixing.fit.syllabus.WRITTEN_TOKENS", 4)


def build():
    return tiny("llama", max_position_embeddings=4096, num_hidden_layers=2)


def fix(out, model=None, **options):
    return posbias.fix(model or build(), tokenizer=tokenizer(), out=out, **{**SMALL, **options})


def force(monkeypatch, name):
    """A random model finds nothing, so the rank and the proof's gain are made up for it."""

    def finalists(race, candidates):
        race.grow(candidates, 24)
        return [one for one in candidates if one.name == name]

    monkeypatch.setattr("posbias.fixing.race.Race.finalists", finalists)
    monkeypatch.setattr("posbias.fixing.choice.finding", lambda proof: "gain")
