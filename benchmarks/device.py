"""Time and memory on a GPU, for a model of Llama 3.2 1B's shape with random weights. It downloads nothing.

python -m benchmarks.device DEVICE [LENGTH ...]
"""

import sys
from functools import partial

import numpy as np
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks.common import all_profiles, ceiling, race
from posbias.influence.measurement import ProfileMeasurement
from posbias.models.devices import find_device
from posbias.models.memory import GB, is_out_of_memory, needs_checkpointing, passes_that_fit
from posbias.models.subject import tapped

LENGTHS, MOST = (256, 2048, 8192, 32_768), 1.25
SHAPE = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}


def compare(model: torch.nn.Module, length: int) -> str:
    prompts, is_cuda = [{"tokens": np.random.default_rng(0).integers(4096, size=length)}], model.device.type == "cuda"
    with tapped(model, prompts[0]["tokens"], "The model") as subject:
        if needs_checkpointing(model, passes_that_fit(model, model.config.to_dict(), length)):
            subject.start_checkpointing()
        job = partial(all_profiles(subject, length), prompts)
        if is_cuda:
            torch.cuda.reset_peak_memory_stats(model.device)
        job()
        seconds = race({"all": job, "gradient": partial(ProfileMeasurement(subject), prompts)})
    ratio = seconds["all"] / seconds["gradient"]
    line = f"all profiles {seconds['all']:.2f} s, gradient {seconds['gradient']:.2f} s"
    line += f": {ceiling(ratio, MOST)}" if length >= 2048 else ""
    return line + (f", {torch.cuda.max_memory_allocated(model.device) / GB:.1f} GB" if is_cuda else "")


def main(name: str, *lengths: str) -> None:
    config = LlamaConfig(vocab_size=4096, max_position_embeddings=max(LENGTHS), **SHAPE)
    for dtype, longest in ((torch.bfloat16, None), (torch.float32, -1)):
        with find_device(name):
            model = AutoModelForCausalLM.from_config(config, dtype=dtype)
        for length in [*map(int, lengths)] or LENGTHS[:longest]:
            try:
                line = compare(model, length)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                line = "out of memory"
            print(f"{dtype}, {length:,} tokens: {line}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
