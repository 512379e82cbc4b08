"""What the compiled attention for CPUs gains on the whole job: all profiles of SmolLM2-135M in float32."""

from unittest.mock import patch

from benchmarks.common import all_profiles, model_and_prompts, race, verdict
from posbias.models import attention_fused
from posbias.models.fast import onednn_is_faster
from posbias.models.subject import tapped

NAME = "HuggingFaceTB/SmolLM2-135M"


def compare(length: int) -> None:
    model, prompts = model_and_prompts(NAME, length, 1024 // length)
    with tapped(model, prompts[0]["tokens"], NAME, onednn=onednn_is_faster()) as subject:
        job = all_profiles(subject, length)

        def without() -> None:
            with patch.object(attention_fused, "suits", lambda _: False):
                job(prompts)

        job(prompts)
        seconds = race({"with": lambda: job(prompts), "without": without})
    print(f"compiled attention at {length:,} tokens: {verdict(seconds['without'] / seconds['with'], 1.1, digits=2)}")


if __name__ == "__main__":
    if not onednn_is_faster():
        print("compiled attention is not used on this CPU, where oneDNN is no faster than PyTorch's default library")
    for tokens in (256, 1024) if onednn_is_faster() else ():
        compare(tokens)
