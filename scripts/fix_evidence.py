"""The figures of docs/evidence.md. All of it takes about seven hours on two cores.

    .venv/bin/python -m scripts.fix_evidence DATA OUT [JOB ...]

`DATA` is a folder with wikipedia-en.jsonl and nq-open-oracle.jsonl.gz. Without jobs, all are run. Each is resumed where
it stopped, and prints its figures, so a second call prints them all at no cost.
"""

import json
import string
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from xopen import xopen

import posbias
from posbias.accuracy.readers.local import DEFAULT_MODEL
from posbias.accuracy.tasks import TASKS
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Source, Trial, Trials
from posbias.accuracy.tasks.wording import Wording
from posbias.stats import paired
from posbias.stats.bootstrap import Bootstrap, interval
from scripts.fix_controls import fit_only, item_always_first, with_balance

LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
SEEDS = (0, 1, 2)
# The defaults were tuned with the last 4 articles and the last 300 questions.
ARTICLES, ARTICLE_TOKENS = 24, 1024
PROOF_ROWS = slice(0, 1000)
QUESTIONS = {"task": "qa", "positions": 3, "trials": 48, "max_new_tokens": 40}


def _unseen(template: str, item: str, key: str, value: str) -> Task:
    """`key` and `value` are patterns, in which 9 is a digit and A is a letter."""

    def entries(generator: np.random.Generator) -> Iterator[tuple[str, str]]:
        used: set[str] = set()
        while True:
            alphabets = {"9": string.digits, "A": string.ascii_uppercase}
            pair = ["".join(generator.choice(list(alphabets.get(c, c))) for c in part) for part in (key, value)]
            if used.isdisjoint(pair):
                used.update(pair)
                yield pair[0], pair[1]

    def trials(source: Source) -> Trials:
        for number in count():
            first = next(others := entries(np.random.default_rng([source.seed, number])))
            yield Trial(first[0], [first[1]], [item.format(*first)], (item.format(*entry) for entry in others))

    return Task(trials, Wording(template), default_length=450)


UNSEEN = {
    "records": _unseen(
        "Today's departures:\n\n{context}\nFrom which gate does flight {question} leave?",
        "Flight {0}\n  gate {1}\n",
        "AA9999",
        "A999",
    ),
    "value-first": _unseen(
        "{context}\n\nHow many points did team {question} score?",
        "{1} points were scored by team {0}.",
        "A9A9",
        "9999",
    ),
}


@dataclass(frozen=True)
class Evidence:
    data: Path
    out: Path

    def kept(self, name: str, make: Callable[[], Any]) -> Any:
        if not (path := self.out / f"{name}.json").exists():
            path.write_text(json.dumps(make()))
        return json.loads(path.read_text())

    def fixed(self, name: str, **options: Any) -> dict[str, Any]:
        """Runs `posbias fix`. Its time counts only if it ran in one go."""

        def run() -> dict[str, Any]:
            is_fresh, began = not (self.out / name).exists(), time.monotonic()
            summary = posbias.fix(out=self.out / name, **options).to_dict()
            return {
                **summary,
                "minutes": is_fresh and (time.monotonic() - began) / 60,
                "cores": torch.get_num_threads(),
            }

        found = self.kept(name, run)
        print(name, "chose", found["chosen"], f"in {found['minutes']:.1f} minutes on {found['cores']} cores")
        print("  ", *(_shares(found[side]["accuracy"]) for side in ("before", "after")), found["change"], found["harm"])
        return {"model": self.out / name / "model"} if found["exported"] else {"model": found["settings"]["model"]}

    def fitted(
        self, name: str, method: str, change: Callable[[], AbstractContextManager[object]], **options: Any
    ) -> Any:
        """The arguments of `retrieve` for a correction, chosen or not: its checkpoint, if it folds."""
        saved, checkpoint = self.out / name / "corrections" / method, self.out / f"{name}-model"
        if not saved.exists():
            with change():
                fit_only(self.out / name, method=method, **options)
        if method in ("rope", "bias"):
            print(name, json.loads((saved / "correction.json").read_text())["options"])
            return {"model": DEFAULT_MODEL, "correction": saved}
        if not checkpoint.exists():
            model, tokenizer = _loaded(options.get("model", DEFAULT_MODEL))
            posbias.corrections.load(saved).export(model, checkpoint, tokenizer=tokenizer, dtype=torch.bfloat16)
        return {"model": checkpoint}

    def seed(self, seed: int) -> dict[str, Any]:
        return self.fixed(f"seed{seed}", seed=seed)

    def lora(self, seed: int) -> Any:
        """The checkpoint of a seed. Where that seed's job has not run, only its fit is made."""
        return self.fitted(f"seed{seed}", "lora", nullcontext, seed=seed)

    def questions(self, rows: slice) -> list[dict[str, Any]]:
        with xopen(self.data / "nq-open-oracle.jsonl.gz") as file:
            return list(map(json.loads, islice(file, rows.start, rows.stop)))

    def asked(self, label: str, name: str, subject: dict[str, Any], **options: Any) -> None:
        """`retrieve` with the unchanged model and with `subject`, on the same trials."""
        options = {"trials": 24, "baselines": False, "influence_trials": 0, "dtype": "float32", **options}
        with patch.dict(TASKS, UNSEEN):
            results = [
                posbias.retrieve(**which, out=self.out / f"{label}-{called}", **options)
                for called, which in (("none", {"model": DEFAULT_MODEL}), (name, subject))
            ]
        summaries = [result.to_dict() for result in results]
        scores = [np.reshape([row["score"] or 0 for row in r.rows], (summaries[0]["trials"], -1)) for r in results]
        print(label, name, f"{summaries[0]['prompt_tokens']:.0f} tokens", *(_shares(s.mean(axis=0)) for s in scores))
        for figure in (paired.overall_change, paired.worst_change, paired.gap_change):
            print("  ", figure.__name__, "{:+.0%} [{:+.0%}, {:+.0%}]".format(*figure(*scores)))
        for summary in summaries if options["influence_trials"] else ():
            print("   influence", np.round(summary["influence"], 2), summary["agreement"])

    def wikipedia(self, name: str, subject: dict[str, Any], unchanged: str = DEFAULT_MODEL) -> None:
        @torch.no_grad()
        def losses(model: Any, correction: Path | None = None) -> list[float]:
            model, tokenizer = _loaded(model)
            with (self.data / "wikipedia-en.jsonl").open() as file:
                texts = [json.loads(line)["text"] for line in islice(file, ARTICLES)]
            batches = [torch.tensor([tokenizer.encode(text, verbose=False)[:ARTICLE_TOKENS]]) for text in texts]
            with posbias.corrections.load(correction)(model) if correction else nullcontext():
                return [model(tokens, labels=tokens).loss.item() for tokens in batches]

        before = self.kept(f"wikipedia-{Path(unchanged).name}", partial(losses, unchanged))
        after = self.kept(f"wikipedia-{name}", partial(losses, **subject))
        was, now = map(Bootstrap(range(ARTICLES), 0).mean, (before, after))
        change = "{:+.2%} [{:+.2%}, {:+.2%}]".format((now / was - 1)[0], *interval(now / was - 1))
        print("wikipedia", name, f"{was[0]:.4f} {now[0]:.4f}", change)

    def natural(self, name: str, subject: dict[str, Any], items: int) -> None:
        self.asked(f"nq{items}", name, subject, data=self.questions(PROOF_ROWS), items=items, **QUESTIONS)

    def beside(
        self, name: str, method: str, change: Callable[[], AbstractContextManager[object]] = nullcontext
    ) -> None:
        """Another fit of seed 0, on the trials of that seed's proof."""
        subject = self.fitted(name, method, change)
        self.asked("kv", name, subject)
        self.wikipedia(name, subject)

    def balance(self) -> None:
        self.beside("balance", "lora", with_balance)
        prompts = [row["prompt"] for row in posbias.load(self.out / "kv-none").rows[::5]]
        sources = {"none": DEFAULT_MODEL, "seed0": self.lora(0)["model"], "balance": self.out / "balance-model"}
        for name, source in sources.items():
            result = posbias.adjoint(source, data=prompts, prompts=16, length=320, out=self.out / f"adjoint-{name}")
            print("imbalance", name, *(result.to_dict()[key] for key in ("imbalance", "imbalance_interval")))

    def jobs(self) -> dict[str, Callable[[], object]]:
        def of_seed(seed: int, work: Callable[..., object], *more: Any) -> Callable[[], object]:
            return lambda: work(f"seed{seed}", self.lora(seed), *more)

        def on(label: str, **options: Any) -> Callable[[], object]:
            return of_seed(0, partial(self.asked, label, **options))

        return {
            **{f"seed{seed}": partial(self.seed, seed) for seed in SEEDS},
            **{f"wikipedia{seed}": of_seed(seed, self.wikipedia) for seed in SEEDS},
            **{f"nq{items}-{seed}": of_seed(seed, self.natural, items) for items in (5, 10) for seed in SEEDS},
            **{name: on(name, task=name) for name in UNSEEN},
            "long": on("long", items=66),
            "influence": on("influence", positions=8, trials=16, influence_trials=8),
            **{method: partial(self.beside, method, method) for method in ("gains", "rope", "bias")},
            "first": partial(self.beside, "first", "lora", item_always_first),
            "balance": self.balance,
            "larger": lambda: self.wikipedia("larger", self.fixed("larger", model=LARGER), LARGER),
        }


def _loaded(name: str | Path) -> tuple[Any, Any]:
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), AutoTokenizer.from_pretrained(name)


def _shares(values: Any) -> str:
    return "/".join(f"{100 * value:.0f}" for value in values)


def main(data: str, out: str, *wanted: str) -> None:
    Path(out).mkdir(parents=True, exist_ok=True)
    jobs = Evidence(Path(data), Path(out)).jobs()
    for job in [jobs[name] for name in wanted or jobs]:
        job()
        sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
