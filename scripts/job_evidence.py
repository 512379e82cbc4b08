"""The figures on judges, logs and agents in docs/evidence.md.

    .venv/bin/python -m scripts.job_evidence DATA OUT [JOB ...]

`DATA` is a folder with llmbar-with-replies.jsonl.gz, nq-open-oracle.jsonl.gz, bfcl-multiple.jsonl.gz and
arc-challenge-test.jsonl.gz. All jobs but `replay`, `agreement` and `arc` serve a model by the `llama-server` on the
`PATH`. Each resumes where it stopped, and prints its figures.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import torch
from xopen import xopen

import posbias
from posbias.accuracy.picks import steadiness
from posbias.accuracy.scores import table_of
from posbias.schema import Row
from posbias.scoring.copies import without_copies
from posbias.scoring.rules import words
from posbias.scoring.words import holds_answer
from posbias.stats import paired
from scripts.fix_evidence import LARGER
from tests.accuracy.test_real_servers import running
from tests.gguf_model import write_gguf

PASSAGES, LOG_ROWS, LOGGED, CHOICES, FEW = 10, 576, 144, 400, 24
JOBS = ("replay", "judge", "log", "agreement", "tools", "tools_fixed", "chat", "chat_fixed", "arc")
UNLABELLED = ("input", "output_1", "output_2", "question", "contexts")
LARGEST = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
"""On ARC, the model of 360M is no better than chance."""
WITH_TOOLS = """\
{% if tools %}<|im_start|>system
You can call these tools:
<tools>
{% for tool in tools %}{{ tool.function | tojson }}
{% endfor %}</tools>

Answer each request with one call, in this form:
<tool_call>
{"name": "NAME", "arguments": {...}}
</tool_call><|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
"""SmolLM2's own chat template takes no tools."""
FIGURES = "trials stopped verdict accuracy overall gap changed changed_interval ties picks unreadable alone no_item "
FIGURES += "noise_floor no_call by_kind chosen before after change candidates harm usage warnings"


@dataclass(frozen=True)
class Jobs:
    data: Path
    out: Path
    model: str = LARGER

    def rows(self, name: str) -> list[Row]:
        with xopen(self.data / f"{name}.jsonl.gz") as file:
            return list(map(json.loads, file))

    def run(self, name: str, command: Callable[..., posbias.Result] = posbias.retrieve, **options: Any) -> None:
        try:
            result, gate = command(out=self.out / name, **options), "no gate fails"
        except posbias.GateError as error:
            result, gate = error.result, str(error)
        summary = result.to_dict()
        print(name, gate, json.dumps({key: summary[key] for key in FIGURES.split() if key in summary}), flush=True)

    @contextmanager
    def served(self, job: str, *flags: object, matrices: str = "BF16") -> Iterator[Row]:
        """Each job has a port of its own, which a resumed run needs again."""
        if not (weights := self.out / f"{Path(self.model).name}-{matrices}.gguf").exists():
            write_gguf(self.model, weights, matrices)
        sizes = ["--ctx-size", "8192", "--parallel", "1", "--cache-ram", "0", "--threads", str(torch.get_num_threads())]
        command = ["llama-server", "--model", weights, "--offline", *sizes, *map(str, flags)]
        with running(command, self.out / f"{job}.log", 18_500 + crc32(job.encode()) % 1000) as url:
            yield {"model": Path(self.model).name, "base_url": url, "concurrency": 1}

    def replay(self) -> None:
        pairs = self.rows("llmbar-with-replies")
        for judge in pairs[0]["replies"]:
            replies = {}
            for row in pairs:
                question, two = row["input"].strip(), (row["output_1"].strip(), row["output_2"].strip())
                replies[question, *two], replies[question, *two[::-1]] = row["replies"][judge]

            def recorded(question: str, outputs: list[str], replies: Any = replies) -> Any:
                return replies[question, *outputs]

            options = {"model": recorded, "task": "judge", "overwrite": True, "quiet": True}
            self.run(f"replay-{judge}", data=pairs, trials=len(pairs), **options)
            self.run(f"replay-{judge}-fixed", posbias.fix, data=unlabelled(pairs), **options)

    def judge(self) -> None:
        with self.served("judge", matrices="Q8_0") as model:
            options = {**model, "task": "judge", "data": unlabelled(self.rows("llmbar-with-replies"))}
            self.run("judge", fail_changed=0.1, **options)
            self.run("judge-fixed", posbias.fix, **options)

    def log(self) -> None:
        log = unlabelled(as_log(self.rows("nq-open-oracle")))
        with self.served("log") as model:
            self.run("log", task="qa", data=log, trials=FEW, positions=3, max_new_tokens=32, fail_gap=0.2, **model)

    def agreement(self) -> None:
        """The same replies are scored again, against the hidden answers."""
        rows = {row["question"]: row for row in as_log(self.rows("nq-open-oracle"))}
        options = {"task": "qa", "trials": LOGGED, "max_new_tokens": 32, "influence_trials": 0}
        self.run("agreement", model=self.model, data=unlabelled(rows.values()), **options)
        asked = posbias.load(self.out / "agreement").rows
        agreed = table_of(asked, [row["score"] for row in asked])[:, 0]
        true = table_of(asked, [is_right({**row, "answers": rows[row["question"]]["answers"]}) for row in asked])[:, 0]
        print("agreement", agreed.mean(axis=0).round(3), "accuracy", true.mean(axis=0).round(3))
        with xopen(self.out / "agreement" / "questions" / "model-labelled.jsonl") as file:
            found = [rows[one["question"]]["own"] in one["reference_contexts"] for one in map(json.loads, file)]
        print(f"agreement: the passage is the marked one in {sum(found)} of {len(found)}", flush=True)

    @contextmanager
    def with_tools(self) -> Iterator[Row]:
        (template := self.out / "tools.jinja").write_text(WITH_TOOLS)
        with self.served("tools", "--chat-template-file", template) as model:
            options = {"task": "tools", "data": self.data / "bfcl-multiple.jsonl.gz", "items": 10, "positions": 3}
            forced = {"tool_choice": "required"}  # a small model would answer by itself
            yield {**model, **options, "extra_body": forced, "max_new_tokens": 128}

    def tools(self) -> None:
        with self.with_tools() as options:
            self.run("tools", trials=2 * FEW, fail_under=0.5, **options)

    def tools_fixed(self) -> None:
        with self.with_tools() as options:
            self.run("tools-fixed", posbias.fix, trials=2 * FEW, **options)

    def chat(self) -> None:
        with self.served("chat") as model:
            self.run("chat", task="chat", trials=2 * FEW, fail_gap=0.2, max_new_tokens=32, **model)

    def chat_fixed(self) -> None:
        with self.served("chat") as model:
            self.run("chat-fixed", posbias.fix, task="chat", trials=FEW, max_new_tokens=32, **model)

    def arc(self) -> None:
        """Each method is found on the earlier rows, and all are tested on the last ones."""
        rows = self.rows("arc-challenge-test")
        options = {"task": "choice", "model": LARGEST, "dtype": "bfloat16", "max_new_tokens": 2}
        fixing = {**options, "data": rows[:-CHOICES]}
        self.run("arc-lora", posbias.fix, method="lora", **fixing)
        self.run("arc-prompts", posbias.fix, method="vote,prior", trials=48, **fixing)
        testing = {**options, "data": rows[-CHOICES:], "trials": CHOICES, "influence_trials": 0}
        self.run("arc-before", **testing)
        self.run("arc-after", correction=self.out / "arc-lora" / "corrections" / "lora", **testing)
        before, after = (posbias.load(self.out / f"arc-{side}").rows for side in ("before", "after"))
        methods = {"none": before, "lora": after}
        for name in ("vote", "prior"):
            methods[name] = corrected(before, posbias.corrections.load(self.out / "arc-prompts" / "corrections" / name))
        for name, own in methods.items():
            for figure in (unsteady, right):
                change = np.round(100 * np.array(paired.overall_change(figure(before), figure(own))), 1)
                print("arc", name, figure.__name__, f"{figure(own).mean():.1%}", change, flush=True)


def unsteady(rows: list[Row]) -> np.ndarray:
    """A question with an unreadable reply counts as one whose answer changes."""
    return 1 - steadiness(rows)[:, None]


def right(rows: list[Row]) -> np.ndarray:
    return table_of(rows, [row["pick"] == row["slot"] for row in rows])[:, 0]


def corrected(rows: list[Row], correction: Any) -> list[Row]:
    """The correction hears the replies that the unchanged model gave to each rotation."""
    logs = {(row["document"], *row["order"]): row["label_log_probabilities"] for row in rows}

    def pick(row: Row) -> int | None:
        return correction.choose(row["order"], lambda order: logs[row["document"], *order])

    return [{**row, "pick": pick(row)} for row in rows]


def unlabelled(rows: Iterable[Row]) -> list[Row]:
    return [{name: row[name] for name in UNLABELLED if name in row} for row in rows]


def is_right(row: Row) -> bool:
    return words(without_copies(row["reply"], row), row["answers"], row["question"])


def as_log(rows: list[Row]) -> list[Row]:
    """Each question's passage stands at a random place among other rows', of which none holds its answer."""
    texts = [f"{row['ctxs'][0]['title']}: {row['ctxs'][0]['text']}" for row in rows]
    generator, log = np.random.default_rng(0), []
    for row, own in zip(rows[:LOG_ROWS], texts, strict=False):
        drawn = dict.fromkeys(texts[place] for place in generator.permutation(len(texts))[: 3 * PASSAGES])
        others = [text for text in drawn if text != own and not holds_answer(text, row["answers"])][: PASSAGES - 1]
        others.insert(generator.integers(PASSAGES), own)
        log.append({"question": row["question"], "answers": row["answers"], "contexts": others, "own": own})
    return log


def main(data: str, out: str, *wanted: str) -> None:
    Path(out).mkdir(parents=True, exist_ok=True)
    for name in wanted or JOBS:
        getattr(Jobs(Path(data), Path(out)), name)()


if __name__ == "__main__":
    main(*sys.argv[1:])
