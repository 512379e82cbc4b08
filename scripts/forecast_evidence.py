"""The forecasts to eight times the measured length in docs/evidence.md, each beside a run at that length.

    .venv/bin/python -m scripts.forecast_evidence DATA OUT [MODEL:LANGUAGE:LENGTH ...]

`DATA` is a folder with wikipedia-en.jsonl, -de and -zh. It resumes where it stopped.
"""

import sys
from pathlib import Path

import numpy as np

import posbias
from posbias.stats.distances import rebin, w1

TUNED_ON = [
    f"{model}:en:128" for model in ("distilbert/distilgpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M")
]
TESTED_ON = [
    *(f"openai-community/gpt2:{language}:128" for language in ("de", "zh")),
    *(f"HuggingFaceTB/SmolLM2-360M-Instruct:{language}:128" for language in ("de", "zh")),
]
SHORT_PROMPTS, LONG_PROMPTS, SCHEDULE_PROMPTS, FACTOR = 48, 48, 4, 8


def compare(data: Path, out: Path, model: str, language: str, length: int) -> None:
    def measured(length: int, prompts: int, *, rollout: bool) -> posbias.Result:
        folder = out / f"{Path(model).name}-{language}-{length}-{prompts}"
        options = {"data": data / f"wikipedia-{language}.jsonl", "pack": True, "out": folder, "quiet": True}
        cheaply = {"kernel": "attention", "rollout_rows": 8, "dtype": "float32"}
        return posbias.profile(model, length=length, prompts=prompts, rollout=rollout, **cheaply, **options)

    short, long = measured(length, SHORT_PROMPTS, rollout=True), measured(FACTOR * length, LONG_PROMPTS, rollout=False)
    truth = np.array(measured(FACTOR * length, SCHEDULE_PROMPTS, rollout=True).to_dict()["mixing"])
    predicted = posbias.predict(mixing_from=short, length=FACTOR * length, quiet=True)
    errors = [f"{np.mean(np.abs(one.to_dict()['mixing'] / truth - 1)):.0%}" for one in (short, predicted)]
    guesses = rebin(short.profiles["gradient"], FACTOR * length), predicted.profiles.get("forecast", np.nan)
    distances = [w1(long.profiles["gradient"], guess) for guess in guesses]
    cells = [f"{value:.3f}" for value in (*distances, long.to_dict()["noise"]["gradient"])]
    print("|", " | ".join([Path(model).name, language, *errors, *cells]), "|", flush=True)


def main(data: str, out: str, *wanted: str) -> None:
    print("| Model | Text | Mixing as measured | Mixing forecast | Stretched | Forecast | Noise |")
    for model, language, length in (one.split(":") for one in wanted or (*TUNED_ON, *TESTED_ON)):
        compare(Path(data), Path(out), model, language, int(length))


if __name__ == "__main__":
    main(*sys.argv[1:])
