"""The file of a result that has the questions or the references which a model made for it."""

import json
from collections.abc import Sequence

from posbias.corpus.files import Reading
from posbias.corpus.records import read_records
from posbias.errors import CannotResume
from posbias.runs.run import Run
from posbias.runs.storage.atomic import write_text
from posbias.runs.storage.names import MODEL_LABELLED, QUESTIONS
from posbias.schema import Row


def save_rows(run: Run, folder: str, rows: Sequence[Row]) -> None:
    lines = "".join(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)
    write_text(run.staging.amend(folder) / MODEL_LABELLED, lines)
    run.save(even_unchanged=True)


def saved_rows(run: Run, folder: str) -> list[Row] | None:
    path = run.staging.keep(folder, MODEL_LABELLED) / MODEL_LABELLED
    return [record.value for record in read_records(path, Reading(run.warn, "utf-8"))] if path.is_file() else None


def save_questions(run: Run, rows: Sequence[Row], called: str) -> None:
    save_rows(run, QUESTIONS, rows)
    where = f" They will be in {QUESTIONS}/{MODEL_LABELLED} of the result." if run.persistent else ""
    run.tell(f"Kept {len(rows):,} {called}.{where}")


def saved_questions(run: Run) -> list[Row]:
    if (rows := saved_rows(run, QUESTIONS)) is None:
        path = run.staging.folder / QUESTIONS / MODEL_LABELLED
        raise CannotResume(f"The saved run's questions are no longer in {path}. Put them back, or pass --overwrite.")
    return rows
