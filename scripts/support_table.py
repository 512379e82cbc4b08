"""Try every causal-LM class of the installed transformers, tiny, and write docs/support.md.

    .venv/bin/python -m scripts.support_table [FAMILY ...]

Each class's profiles, replies and corrections are held against the tests' oracle. The exit status is 1 if one
differs or crashes.
"""

import copy
import logging
import sys
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import peft
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import posbias
from posbias.corrections.weights.base import Method, NoFold
from posbias.corrections.weights.correction import correction_of
from posbias.corrections.weights.export import checked_fold
from posbias.corrections.weights.gains import Gains
from posbias.corrections.weights.lora import Lora
from posbias.errors import first_line
from posbias.models.blocks import Untappable
from posbias.models.families.shrink import VOCABULARY
from posbias.models.loading.tiny import byte_tokenizer, tiny_copy
from tests import jacobian_oracle, oracle
from tests.tiny_models import run

NO_CHANNELS = "no adjoint channels: the stream is not a plain sum"
PAGE = """# Supported models

`posbias check MODEL` says what works on one real model. This page does the same for every causal language model of
transformers {version}. `python -m scripts.support_table` writes it. The script builds each family from its default
config, shrunk and with random weights, and holds every profile against a plain implementation. Several families can
share a class, and the numbers below count distinct classes.

A rollout explains a measured profile by following attention through the layers, and {rollouts} classes get one. Older
versions of transformers let posbias see the attention of fewer families: in 5.17, GPT-J and Falcon get only the
jacobian rollout.

- **Full** ({full}): rollouts work with every [kernel](methods.md#rollout). That does not cover every measurement. For
  {unsplit} of these classes `adjoint` cannot split the influence into channels, as the column "Why" notes.
- **Jacobian rollout** ({jacobian}): rollouts work with the [jacobian kernel](profile.md#hybrids), which suits any
  layer. With `--rollout-rows all` they equal plain autograd. The column "Why" says why no other kernel applies.
- **Gradient only** ({gradient}): the profile can be measured, and a warning says why there is no rollout.
- **Not built** ({unbuilt}): the shrunk default config does not give a causal model that runs. A real one may work.

The script also runs `retrieve` on each class that it builds, and holds every reply against the library's own greedy
`generate`, one prompt at a time. The column "Replies" says how `retrieve` got there.

- **Batched** ({batched}): prompts share their prefixes and are decoded together, since a check showed that this agrees.
- **One by one** ({alone}): `generate` itself is used, which is slower.
- **Cannot generate** ({silent}): the library's own `generate` fails on the shrunk model.

The columns "Gains" and "LoRA" are for random [corrections](fix.md) of those kinds.

- **Exports** ({gains} and {lora}): the exported checkpoint, loaded afresh, gives the logits of the corrected model.
  Zero gains change nothing, and a LoRA gives the logits of PEFT.
- **Folds**: the same holds for the folded weights in memory, but the library cannot save and load the shrunk model.
- **Applies**: it works inside `with correction(model)`, and its export is refused.
- **No**: it is refused, as for a model without attention.

| Family | Class | Support | Replies | Gains | LoRA | Why |
|---|---|---|---|---|---|---|
"""


# Values for fields that some default configs leave empty, and every real one fills.
UNSET = {
    "attn_layer_indices": [1],
    "head_dim": 32,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
}

_INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 256, "indexer_budget": 8}
_INDEXER["indexer_compress_ratio"] = 2
GIVEN = {
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 16},
    "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention", "conv"] * 8},
    "qwen4_exp": {"text_config": _INDEXER},
    "qwen4_exp_text": _INDEXER,
}


class Found(NamedTuple):
    support: str
    why: str
    replies: str = ""
    gains: str = ""
    lora: str = ""


def build(family: str) -> torch.nn.Module:
    def make(config: transformers.PreTrainedConfig, device: torch.device) -> torch.nn.Module:
        with device:
            return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)

    config = transformers.AutoConfig.for_model(family, **GIVEN.get(family, {}))
    if getattr(config, "is_decoder", None) is False:
        config.is_decoder = True
    config.is_encoder_decoder = False
    for name, value in UNSET.items():
        if vars(config).get(name, 0) is None and (name != "head_dim" or family.startswith(("hunyuan", "ministral"))):
            setattr(config, name, value)
    model = tiny_copy(config, make)
    if not oracle.gradient(model, list(range(4, 23))).sum() > 0:
        raise ValueError("its gradients are zero or not finite")
    return model


@cache
def whole_vocabulary() -> transformers.PreTrainedTokenizerBase:
    """A tokenizer that spells every id of a shrunk model, so that no token of a reply goes unseen."""
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([f"<{number}>" for number in range(len(tokenizer), VOCABULARY)])
    return tokenizer


def replies(model: torch.nn.Module) -> str:
    """How `retrieve` decodes this model, after holding each reply against plain `generate`."""
    try:
        oracle.reply(model, list(range(4, 23)), 2)
    except Exception:
        return "cannot generate"
    options = {"template": "{context}{question}", "length": [52, 75], "positions": 2, "trials": 2, "max_new_tokens": 5}
    result = posbias.retrieve(
        model, tokenizer=whole_vocabulary(), influence_trials=0, baselines=False, quiet=True, **options
    )
    for row in result.rows:
        expected = whole_vocabulary().decode(oracle.reply(model, row["tokens"], 5), skip_special_tokens=True)
        assert row["reply"] == expected, f"the reply is {row['reply']!r}, and generate gives {expected!r}"
        expected = oracle.log_probability(model, row["tokens"], row["answer_tokens"])
        assert abs(row["log_probability"] - expected) <= 1e-3 * abs(expected), "the log-probability differs"
    return "batched" if result.to_dict()["settings"]["shared_prefix"] else "one by one"


@torch.no_grad()
def logits(model: torch.nn.Module) -> torch.Tensor:
    return model(input_ids=torch.arange(4, 23)[None], use_cache=False).logits


def assert_same(found: torch.Tensor, expected: torch.Tensor, what: str) -> None:
    assert (found - expected).norm() <= 1e-4 * expected.norm(), f"{what} gives other logits"


def random_gains(model: torch.nn.Module) -> Gains:
    gains, plain = Gains.zero(model), logits(model)
    with gains.applied(model):
        assert logits(model).equal(plain), "zero gains change the logits"
    for value in gains.values.values():
        if value.is_floating_point():
            value.normal_(0, 0.3)
    return gains


def random_lora(model: torch.nn.Module) -> Lora:
    lora = Lora.zero(model, 0)
    for value in lora.values.values():
        value.normal_(0, 0.1)
    with TemporaryDirectory() as folder:
        adapted = peft.PeftModel.from_pretrained(copy.deepcopy(model), correction_of(model, lora).save(folder))
    with lora.applied(model):
        assert_same(logits(model), logits(adapted.get_base_model()), "PEFT")
    return lora


def corrected(model: torch.nn.Module, make: Callable[[torch.nn.Module], Method]) -> str:
    plain = logits(model)
    try:
        method = make(model)
    except Untappable:
        return "no"
    with method.applied(model):
        expected = logits(model)
    assert not expected.equal(plain), f"{method.name} changes nothing"
    try:
        checked_fold(method, model)
    except NoFold:
        return "applies"
    with TemporaryDirectory() as folder:
        try:
            model.save_pretrained(f"{folder}/plain")
            assert_same(logits(type(model).from_pretrained(f"{folder}/plain")), plain, "a plain copy")
        except Exception:
            return "folds"
        exported = correction_of(model, method).export(model, f"{folder}/corrected")
        assert_same(logits(type(model).from_pretrained(exported)), expected, f"the export of {method.name}")
    return "exports"


def examined(family: str) -> Found:
    try:
        model = build(family)
    except Exception as error:
        return Found("not built", first_line(error)[:80])
    kind, why = support(model)
    if kind == "not built":
        return Found(kind, why)
    torch.manual_seed(0)
    return Found(kind, why, replies(model), corrected(model, random_gains), corrected(model, random_lora))


def support(model: torch.nn.Module) -> tuple[str, str]:
    try:
        result = run("profile", model, prompts=2, kernel="contribution", blank_out=True, blank_out_prompts=1)
    except posbias.InputError as error:
        return "not built", "not causal" if "is not a causal" in str(error) else str(error)[:80]
    row = result.rows[0]
    oracle.assert_close(row["gradient"], oracle.gradient(model, row["tokens"]), 5e-3, "gradient")
    oracle.assert_close(row["blank_out"], oracle.blank_out(model, row["tokens"]), 2e-2, "blank-out")
    if "adaptive" not in row:
        return any_mixer(model)
    post_norm = not posbias.check(model, length=19).to_dict()["channels"]
    for name, expected in oracle.row(model, row["tokens"], post_norm=post_norm).items():
        oracle.assert_close(row[name], expected, 5e-3, name)
    return "full", NO_CHANNELS * post_norm


def any_mixer(model: torch.nn.Module) -> tuple[str, str]:
    untouched = oracle.eager(model)  # RecurrentGemma cannot be copied after a backward pass
    result = run("profile", model, prompts=2, rollout_rows="all")
    summary, row = result.to_dict(), result.rows[1]
    if "adaptive" not in row:
        reason = next(text for text in summary["warnings"] if "no rollout" in text)
        return "gradient only", reason.partition("because ")[2].rstrip(".")
    for name, expected in jacobian_oracle.row(untouched, row["tokens"]).items():
        oracle.assert_close(row[name], expected, 5e-3, name)
    return "jacobian rollout", summary["settings"]["kernel_reason"]


def main() -> int:
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    transformers.logging.disable_progress_bar()
    found = {}
    for family in sys.argv[1:] or sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
        try:
            found[family] = examined(family)
        except Exception as error:
            found[family] = Found("FAILED", f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
        print(family, *found[family], sep="\t", flush=True)
    if not sys.argv[1:]:
        (Path(__file__).parents[1] / "docs" / "support.md").write_text(page_of(found))
    return int(any(one[0] == "FAILED" for one in found.values()))


def page_of(found: dict[str, Found]) -> str:
    def classes(column: int, *values: str) -> int:
        """Several families can share a class."""
        return len({MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[name] for name, one in found.items() if one[column] in values})

    kinds = {"full": "full", "jacobian": "jacobian rollout", "gradient": "gradient only", "unbuilt": "not built"}
    ways = {"batched": "batched", "alone": "one by one", "silent": "cannot generate"}
    counts = {
        **{key: classes(0, kind) for key, kind in kinds.items()},
        **{key: classes(2, way) for key, way in ways.items()},
        "rollouts": classes(0, "full", "jacobian rollout"),
        "unsplit": classes(1, NO_CHANNELS),
        "gains": classes(3, "exports"),
        "lora": classes(4, "exports"),
    }
    rows = (
        f"| {family} | {MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[family]} | {kind} | {way} | {gains} | {lora} | "
        f"{why * (kind != 'not built' or why == 'not causal')} |\n"
        for family, (kind, why, way, gains, lora) in found.items()
    )
    return PAGE.format(version=transformers.__version__, **counts) + "".join(rows)


if __name__ == "__main__":
    sys.exit(main())
