"""What the compiled attention for CPUs gains on the whole job: all profiles in float32."""

from unittest.mock import patch

from benchmarks.common import all_profiles, model_and_prompts, race, verdict
from posbias.models.cpu import attention_fused
from posbias.models.cpu.timing import onednn_is_faster
from posbias.models.subject import tapped

SMOL, PYTHIA = "HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-70m"


def compare(name: str, length: int) -> None:
    model, prompts = model_and_prompts(name, length, max(1024 // length, 1))
    with tapped(model, prompts[0]["tokens"], name, onednn=onednn_is_faster()) as subject:
        job = all_profiles(subject, length)

        def without() -> None:
            with patch.object(attention_fused, "suits", lambda *_, **__: False):
                job(prompts)

        job(prompts)
        seconds = race({"with": lambda: job(prompts), "without": without})
    print(
        f"compiled attention, {name}, {length:,} tokens: {verdict(seconds['without'] / seconds['with'], 1.1, digits=2)}"
    )


if __name__ == "__main__":
    compare(PYTHIA, 2048)
    for tokens in (256, 1024) if onednn_is_faster() else ():  # elsewhere it is not used on such short prompts
        compare(SMOL, tokens)
