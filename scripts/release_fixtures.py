"""Record a release: its public interface, and runs saved by it, which `tests/test_release.py` holds later code to.

    mkdir old && git archive COMMIT src | tar -x -C old
    PYTHONPATH=old/src .venv/bin/python -m scripts.release_fixtures COMMIT

A recorded release is never replaced.
"""

import contextlib
import json
import sys
from pathlib import Path

from posbias.models.loading.tiny import byte_tokenizer
from tests.release import interface, runs
from tests.tiny_models import tiny

TOWNS = ("Ely", "Bath", "York", "Hull", "Ayr", "Rye")


def write_lines(name: str, rows: list[object]) -> None:
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_inputs() -> None:
    shape = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 8}
    tiny("llama", **shape, max_position_embeddings=2048).save_pretrained("model")
    byte_tokenizer().save_pretrained("model")
    story = "{0} has a mill, e.g. for wheat. Boats leave {0} at {1} o'clock! Who knows why?\n\nIt rains{2}."
    write_lines("text.jsonl", [{"text": story.format(town, n, " and rains" * 3 * n)} for n, town in enumerate(TOWNS)])
    others = [f"{town}dale is a valley." for town in TOWNS]
    questions = [
        {"question": f"Where is mill {n}?", "answers": [town], "documents": [f"Mill {n} is in {town}.", *others]}
        for n, town in enumerate(TOWNS)
    ]
    write_lines("questions.jsonl", questions)


def main(commit: str) -> None:
    folder = Path(__file__).resolve().parents[1] / "tests" / "release" / commit
    folder.mkdir()
    with contextlib.chdir(folder):
        Path("interface.json").write_text(json.dumps({"python": interface.python(), "flags": interface.flags()}))
        write_inputs()
        for name, run in runs.RUNS.items():
            run(2, out=f"runs/{name}")
        written = sorted(path for path in Path("runs").rglob("*") if path.is_file())
        Path("files.json").write_text(json.dumps([path.as_posix() for path in written], indent=0))
        for path in written:  # of the others, only the names are kept
            if path.name not in ("summary.json", "rows.npz"):
                path.unlink()


if __name__ == "__main__":
    main(sys.argv[1])
