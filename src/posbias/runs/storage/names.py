"""The names in a result folder. docs/running.md says what each holds."""

SUMMARY, ROWS, REPORT, PROFILES = "summary.json", "rows.npz", "report.html", "profiles.csv"
PROGRESS, JOURNAL = "progress.npz", "progress.jsonl"
CORRECTIONS, MODEL, MODELS, CELLS, FIGURES = "corrections", "model", "models", "cells", "figures"
QUESTIONS, GRADES, MODEL_LABELLED = "questions", "grades", "model-labelled.jsonl"

LOCK, RECORD, STAGE = ".posbias.lock", ".posbias.files", ".posbias.next"
COMMIT = f"{STAGE}/.commit"
"""Once this file exists, the staged result is the folder's result."""
NEXT_ROWS = ".rows.next.npz"
"""Where version 0.1 left the rows if it was killed just after writing the summary."""
