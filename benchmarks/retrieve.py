"""`retrieve` on its default model and task against a plain loop over `generate`, in float32.

Ours is the whole call, with its self-checks and log-probabilities, but without the influence profile.
"""

import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import posbias
from benchmarks.common import verdict
from posbias.accuracy.readers.local import DEFAULT_MODEL

tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
model = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
options = {"tokenizer": tokenizer, "influence_trials": 0, "quiet": True}
posbias.retrieve(model, trials=1, items=2, positions=2, **options)  # imports and warms up

began = time.perf_counter()
result = posbias.retrieve(model, trials=6, **options)
fast = time.perf_counter() - began

began, replies = time.perf_counter(), []
for row in result.rows:
    tokens = torch.from_numpy(row["tokens"])[None]
    limit = result.to_dict()["settings"]["max_new_tokens"]
    output = model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=limit, do_sample=False)
    replies.append(tokenizer.decode(output[0, tokens.shape[1] :], skip_special_tokens=True))
slow = time.perf_counter() - began

same = sum(reply == row["reply"] for reply, row in zip(replies, result.rows, strict=True))
print(
    f"retrieve, {len(replies)} prompts ({same} replies equal): {fast:.0f} s, "
    f"plain loop {slow:.0f} s: {verdict(slow / fast, 2)}"
)
