"""The figures on real questions in docs/evidence.md. All of it takes about twelve hours of one core.

    .venv/bin/python -m scripts.question_evidence DATA OUT [JOB ...]

`DATA` is a folder with nq-open-oracle.jsonl.gz, xquad.en.json.gz and wikipedia-en.jsonl. Each job resumes where it
stopped, and prints its figures. Those whose names begin with `tune` use other rows than all that is reported.
"""

import json
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from xopen import xopen

from posbias.accuracy.readers.local import DEFAULT_MODEL
from posbias.schema import Row
from scripts import unseen_questions
from scripts.fix_controls import item_always_first, with_anchor, with_weighting
from scripts.fix_evidence import LARGER, SEEDS, Evidence
from tests.accuracy.test_real_servers import running
from tests.gguf_model import write_gguf

GIVEN, TESTED, PORT = 1200, 600, 18473
TUNING = slice(2100, None)
Change = Callable[[], AbstractContextManager[object]]


class Questions(Evidence):
    def given(self, count: int = GIVEN) -> list[Row]:
        return self.questions(slice(0, count))

    def unseen(self, rows: slice) -> list[Row]:
        """Give those of the rows whose title `fix` is never given."""
        titles = {row["ctxs"][0]["title"] for row in self.given()}
        return [row for row in self.questions(rows) if row["ctxs"][0]["title"] not in titles]

    def tested(self, label: str, name: str, subject: Row, base: str = DEFAULT_MODEL, **options: Any) -> None:
        """Ask the unchanged model and `subject` the same unseen questions."""
        options = {"rows": self.unseen(slice(GIVEN, TUNING.start)), "count": TESTED, **options}
        before = unseen_questions.replies(self.out / f"{label}-{Path(base).name}", model=base, **options)
        after = unseen_questions.replies(self.out / f"{label}-{name}", **subject, **options)
        print(label, name, unseen_questions.compared(before, after))

    def cured(self, name: str, **options: Any) -> Row:
        """Run the default fix, and test its export."""
        subject = self.fixed(name, **options)
        self.tested("nq", name, subject)
        self.wikipedia(name, subject)
        return subject

    def with_questions(self, seed: int = 0) -> Row:
        return self.cured(f"questions{seed}", data=self.given(), seed=seed)

    def refitted(self, name: str, change: Change = nullcontext, **options: Any) -> Row:
        """Only fit, as for seed 0. A fix that has run under this name already has its fit."""
        return self.fitted(name, "lora", change, **{"data": self.given(), **options})

    def tuned(self, name: str, change: Change = nullcontext, **options: Any) -> None:
        self.tested("tuning", name, self.refitted(name, change, **options), rows=self.unseen(TUNING), count=400)

    def control(self) -> None:
        subject = self.refitted("first", item_always_first)
        self.tested("nq", "first", subject)
        self.tested("alone", "first", subject, alone=True)

    def few(self, count: int) -> None:
        """The fit is tested even if its own proof does not take it."""
        self.fixed(name := f"few{count}", data=self.given(count))
        self.tested("nq", f"{name}-fit", self.refitted(name))

    def larger(self) -> None:
        subject = self.refitted("larger-questions", model=LARGER)
        self.tested("nq", "larger-questions", subject, LARGER)
        self.wikipedia("larger-questions", subject, LARGER)

    def similar(self) -> None:
        fitted = self.refitted("similar", distractors="similar")
        for name, subject in (("questions0", self.refitted("questions0")), ("similar", fitted)):
            self.tested("nq-similar", name, subject, distractors="similar")

    def xquad(self) -> None:
        """Each paragraph gives its first question."""
        with xopen(self.data / "xquad.en.json.gz") as file:
            paragraphs = [one for article in json.load(file)["data"] for one in article["paragraphs"]]
        rows = [{"context": one["context"], **one["qas"][0]} for one in paragraphs]
        self.tested("xquad", "questions0", self.refitted("questions0"), rows=rows)

    def served(self) -> None:
        """Both models are served in 8 bits by the `llama-server` on the `PATH`."""
        sides, rows = [], self.unseen(slice(GIVEN, TUNING.start))
        for name, model in (("none", DEFAULT_MODEL), ("questions0", self.refitted("questions0")["model"])):
            write_gguf(model, weights := self.out / f"{name}.gguf", "Q8_0")
            flags = ["--offline", "--ctx-size", "4096", "--parallel", "1", "--threads", str(torch.get_num_threads())]
            with running(["llama-server", "--model", weights, *flags], self.out / "server.log", PORT) as url:
                who = {"model": name, "base_url": url, "concurrency": 1}
                sides.append(unseen_questions.replies(self.out / f"served-{name}", rows, TESTED, **who))
        print("served", unseen_questions.compared(*sides))

    def jobs(self) -> dict[str, Callable[[], object]]:
        def passages() -> list[Row]:
            return [{"title": row["ctxs"][0]["title"], "text": row["ctxs"][0]["text"]} for row in self.given()]

        return {
            "tune": partial(self.tuned, "tune"),
            "tune-weighting": partial(self.tuned, "tune-weighting", with_weighting),
            "tune-anchor": partial(self.tuned, "tune-anchor", with_anchor),
            **{f"questions{seed}": partial(self.with_questions, seed) for seed in SEEDS},
            "passages": lambda: self.cured("passages", data=passages()),
            "nothing": partial(self.cured, "seed0"),
            "alone": lambda: self.tested("alone", "questions0", self.refitted("questions0"), alone=True),
            "control": self.control,
            "similar": self.similar,
            "twenty": lambda: self.tested("nq20", "questions0", self.refitted("questions0"), items=20),
            "xquad": self.xquad,
            **{f"few{n}": partial(self.few, n) for n in (100, 300)},
            "served": self.served,
            "larger": self.larger,
        }


def main(data: str, out: str, *wanted: str) -> None:
    Path(out).mkdir(parents=True, exist_ok=True)
    jobs = Questions(Path(data), Path(out)).jobs()
    for job in [jobs[name] for name in wanted or jobs]:
        job()
        sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
