"""Blank-out against the plain loop of one forward pass a position, on distilgpt2 at 256 tokens in float32."""

import time

import numpy as np
import torch

from benchmarks.common import model_and_prompts, verdict
from posbias.influence.profile.blank_out import BlankOut
from posbias.models.cpu.timing import onednn_is_faster
from posbias.models.subject import tapped

NAME, LENGTH = "distilbert/distilgpt2", 256

model, prompts = model_and_prompts(NAME, LENGTH, 1)
with tapped(model, prompts[0]["tokens"], NAME, onednn=onednn_is_faster()) as subject:
    began = time.perf_counter()
    ours = BlankOut(subject, 2048)(prompts).rows[0]["blank_out"]
    fast = time.perf_counter() - began

with torch.no_grad():
    began = time.perf_counter()
    embeddings = model.get_input_embeddings()(torch.from_numpy(prompts[0]["tokens"])[None])
    clean = model(inputs_embeds=embeddings, use_cache=False).logits[0, -1]
    plain = []
    for j in range(LENGTH):
        logits = model(inputs_embeds=embeddings.index_fill(1, torch.tensor(j), 0), use_cache=False).logits
        plain.append(abs(logits[0, -1, clean.argmax()] - clean.max()))
    slow = time.perf_counter() - began

np.testing.assert_allclose(ours, plain, atol=2e-3)
print(f"blank-out on {NAME}: {fast:.1f} s a prompt, plain loop {slow:.1f} s: {verdict(slow / fast, 3)}")
