"""Save a small result of each kind for the current format, which every later version must open.

    .venv/bin/python -m scripts.result_fixtures

Existing fixtures are never replaced.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import posbias
from posbias.runs.storage.folder import FORMAT
from posbias.runs.storage.names import ROWS, SUMMARY
from posbias.training import ProfileCallback
from tests.tiny_models import texts, tiny, tokenizer
from tests.training.test_trainer import trainer_of

TARGET = Path(__file__).resolve().parents[1] / "tests" / "results" / f"format{FORMAT}"


def make() -> None:
    """In the working folder, so that no settings hold a path of this machine."""
    for family in ("llama", "bloom"):
        for part in (tiny(family), tokenizer()):
            part.save_pretrained(family)
    Path("text.txt").write_text(" ".join(texts(20)))
    text = {"data": texts(3), "length": 10, "prompts": 3}
    small = {**text, "dtype": "float32"}
    posbias.profile("bloom", blank_out=True, ablations=True, out="profile", **small)
    posbias.intervene("llama", layer_scales=[1, 0.5, 2], scales=0.8, out="intervene", **small)
    posbias.birth("llama", pretrained=True, steps=1, out="birth", **{**small, "data": texts(12, 7), "pack": True})
    posbias.adjoint("llama", rate=True, observability=True, out="adjoint", **small)
    posbias.predict(mixing_from="profile", flatten=True, out="predict")
    posbias.compare("profile", "intervene", "predict", out="compare")
    posbias.check("llama", length=10, out="check")
    posbias.study(models="llama", data="text.txt", lengths=[8, 10], prompts=2, dtype="float32", out="study")
    posbias.train(remedy="balance,reweight,observe", steps=2, length=10, prompts=3, out="train")
    posbias.retrieve(
        "llama", template="{context}{question}", items=3, positions=3, trials=2, max_new_tokens=3, out="retrieve"
    )
    for part in (tiny("llama", max_position_embeddings=4096), tokenizer()):
        part.save_pretrained("long")
    with mock.patch.dict("posbias.fixing.harm.PROMPTS", validation=8, test=8):
        posbias.fix("long", steps=1, trials=8, positions=2, items=6, max_new_tokens=2, out="fix")
    posbias.profile(tiny("lfm2"), tokenizer=tokenizer(), heads=True, out="profile-hybrid", **small)
    choices = [{"question": f"Which is {n}?", "choices": [str(n), str(n + 1)], "answer": "A"} for n in range(20)]
    posbias.retrieve(lambda prompt: "B", task="choice", data=choices, trials=8, out="retrieve-choice")
    posbias.fix(lambda prompt: "B", task="choice", data=choices, trials=9, out="fix-prompt")
    posbias.compare("retrieve-choice", "retrieve-choice", labels="a,b", out="compare-accuracy")
    trainer = trainer_of(tiny("llama"), "trainer")
    trainer.add_callback(ProfileCallback(trainer, every=2, out="monitor", **text))
    trainer.train()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make()
        for summary in Path().glob(f"*/{SUMMARY}"):
            if not (folder := TARGET / summary.parent.name).exists():
                folder.mkdir(parents=True)
                for name in (SUMMARY, ROWS):
                    shutil.copy(summary.with_name(name), folder)
