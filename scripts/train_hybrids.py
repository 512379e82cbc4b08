"""Train four small models from scratch, one for each kind of token mixer, and profile them for docs/evidence.md.

    .venv/bin/python -m scripts.train_hybrids DATA OUT [KIND ...]

`DATA` is a folder with nq-open-oracle.jsonl.gz, whose passages are the training text, and wikipedia-en.jsonl, which is
measured. A model that is trained is kept.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from xopen import xopen

import posbias
from posbias.models.loading.tiny import byte_tokenizer

VOCABULARY, LENGTH, BATCH, STEPS, RATE, PROMPTS, SEEDS = 2048, 256, 4, 600, 3e-3, 96, (0, 1)
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 192,
    "num_hidden_layers": 8,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": LENGTH,
    "tie_word_embeddings": True,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0),
}


def _hybrid(mixer: str, attention: str = "full_attention") -> dict[str, list[str]]:
    return {"layer_types": [mixer, mixer, mixer, attention] * 2}


_DELTA = {f"linear_{part}_head_dim": 32 for part in ("key", "value")}
_DELTA.update({f"linear_num_{part}_heads": 2 for part in ("key", "value")}, head_dim=32)
_STATES = {"mamba_n_heads": 4, "mamba_d_state": 16, "mamba_chunk_size": 32, "position_embedding_type": "rope"}
KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    "attention": ("llama", {}),
    "convolution": ("lfm2", {**_hybrid("conv"), "block_auto_adjust_ff_dim": False}),
    "delta-net": ("qwen3_5_text", {**_hybrid("linear_attention"), **_DELTA}),
    "state-space": (
        "granitemoehybrid",
        {
            **_hybrid("mamba", "attention"),
            **_STATES,
            "num_local_experts": 0,
            "shared_intermediate_size": 192,
            "attention_multiplier": 32**-0.5,
        },
    ),
}


def trained(kind: str, tokens: torch.Tensor, seed: int) -> Any:
    torch.manual_seed(seed)
    family, options = KINDS[kind]
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SHAPE, **options), dtype=torch.float32)
    optimiser = torch.optim.AdamW(model.parameters(), RATE, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, STEPS, pct_start=0.1, cycle_momentum=False)
    for starts in np.random.default_rng(seed).integers(len(tokens) - LENGTH, size=(STEPS, BATCH)):
        batch = torch.stack([tokens[start : start + LENGTH] for start in starts])
        model(batch, labels=batch, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    return model.eval()


def report(folder: Path, text: Path) -> None:
    result = posbias.profile(
        folder,
        data=text,
        prompts=PROMPTS,
        ablations=True,
        kernel="jacobian",
        dtype="float32",
        out=folder.with_name(f"{folder.name}-profile"),
        quiet=True,
    )
    summary, model = result.to_dict(), AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        prompts = torch.tensor(np.array([row["tokens"] for row in result.rows]))
        loss = np.mean([model(batch, labels=batch).loss for batch in prompts.split(8)])
    shape, distances = summary["shape"]["gradient"], summary["distances"]["gradient"]
    print(folder.name, f"{model.num_parameters():,} weights, loss {loss:.2f},", summary["verdict"]["shape"])
    for name in ("prefix_mass", "middle_mass", "recency_mass"):
        print(f"  {name} {shape[name]:.1%}", "[{:.1%}, {:.1%}]".format(*shape[f"{name}_interval"]))
    print("  W1", *(f"{name} {found['w1']:.3f} (noise {found['noise']:.3f})" for name, found in distances.items()))
    for kernel, by_rule in summary["ablations"]["variants"].items():
        print("  ", kernel, {rule: round(found["w1"], 3) for rule, found in by_rule.items()}, flush=True)


def main(data: str, out: str, *wanted: str) -> None:
    with xopen(Path(data) / "nq-open-oracle.jsonl.gz") as file:
        passages = sorted({json.loads(line)["ctxs"][0]["text"] for line in file})
    tokenizer = byte_tokenizer()
    tokenizer.backend_tokenizer.pre_tokenizer.use_regex = True
    tokenizer = tokenizer.train_new_from_iterator(passages, VOCABULARY, show_progress=False)
    tokens = torch.tensor(tokenizer.encode("\n".join(passages)))
    print(f"{len(tokens):,} tokens of training text")
    for kind in wanted or KINDS:
        for seed in SEEDS:
            if not ((folder := Path(out) / f"{kind}-{seed}") / "model.safetensors").exists():
                tokenizer.save_pretrained(folder)
                trained(kind, tokens, seed).save_pretrained(folder)
            report(folder, Path(data) / "wikipedia-en.jsonl")


if __name__ == "__main__":
    main(*sys.argv[1:])
