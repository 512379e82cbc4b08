"""Record a release: its public interface, and runs saved by it, which `tests/test_release.py` holds later code to.

    mkdir old && git archive COMMIT src | tar -x -C old
    PYTHONPATH=old/src .venv/bin/python -m scripts.release_fixtures COMMIT

A recorded release is never replaced.
"""

import contextlib
import json
import sys
from pathlib import Path
from unittest import mock

from posbias.models.tiny import byte_tokenizer
from tests.models import tiny
from tests.release import interface, runs

TOWNS = ("Ely", "Bath", "York", "Hull", "Ayr", "Rye")


def write_lines(name: str, rows: list[object]) -> None:
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_inputs() -> None:
    shape = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 8}
    tiny("llama", **shape, max_position_embeddings=256).save_pretrained("model")
    tokenizer = byte_tokenizer()
    tokenizer.save_pretrained("model")
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }} U:{{ messages[0].content }} A:"
    tokenizer.save_pretrained("dated")
    story = "{0} has a mill, e.g. for wheat. Boats leave {0} at {1} o'clock! Who knows why?\n\nIt rains{2}."
    write_lines("text.jsonl", [{"text": story.format(town, n, " and rains" * 3 * n)} for n, town in enumerate(TOWNS)])
    # "Rye" is inside "Ryedale", so the paper's rule drops a distractor that the rule of whole words keeps.
    others = [f"{town}dale is a valley." for town in TOWNS]
    questions = [
        {"question": f"Where is mill {n}?", "answers": [town], "documents": [f"Mill {n} is in {town}.", *others]}
        for n, town in enumerate(TOWNS)
    ]
    write_lines("questions.jsonl", questions)
    documents = ["The house is old.", "It was made in the US.", "The sea is cold.", "The hill is steep.", "It rains."]
    write_lines("short-answer.jsonl", [{"question": "Which country?", "answers": ["US"], "documents": documents}] * 4)


def main(commit: str) -> None:
    folder = Path(__file__).resolve().parents[1] / "tests" / "release" / commit
    folder.mkdir()
    with contextlib.chdir(folder):
        Path("interface.json").write_text(json.dumps({"python": interface.python(), "flags": interface.flags()}))
        write_inputs()
        for name, run in {**runs.RUNS, **runs.WRONG}.items():
            run(2, out=f"runs/{name}")
        stop = mock.patch("posbias.api.retrieve.finish", side_effect=KeyboardInterrupt)
        with stop, contextlib.suppress(KeyboardInterrupt):
            runs.RUNS["retrieve-qa"](2, out="unfinished")
        for path in [*Path().glob("runs/*/*"), *Path().glob("unfinished/*")]:
            if path.name not in ("summary.json", "rows.npz", "progress.npz"):
                path.unlink()


if __name__ == "__main__":
    main(sys.argv[1])
