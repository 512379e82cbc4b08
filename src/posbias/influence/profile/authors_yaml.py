"""A measured ALiBi model in the YAML of the structural paper's authors, which `predict --config` reads."""

from collections.abc import Sequence

import yaml

from posbias.influence.profile.schema import ProfileSummary


def rollout_files(summary: ProfileSummary) -> dict[str, str]:
    """`rollout.yaml` without content, and after ablations `rollout-content.yaml`. Nothing for other models."""
    if not summary.get("layers", {}).get("slopes") or summary["settings"]["whole_prompts"]:
        return {}
    files = {"rollout.yaml": _document(summary, [[0.0]], [[0.0]])}
    if content := summary.get("ablations", {}).get("content"):
        files["rollout-content.yaml"] = _document(summary, content["diagonal"], content["base"])
    return files


def _document(summary: ProfileSummary, diagonal: Sequence[Sequence[float]], base: Sequence[Sequence[float]]) -> str:
    slopes = summary["layers"]["slopes"]
    document = {
        "sequence_length": summary["settings"]["length"],
        "num_layers": len(summary["mixing"]),
        "mask_config": {"mask_type": "causal", "window_size": None},
        "attention_config": {
            "num_heads": len(slopes),
            "alibi_slopes": [slopes],
            "head_weights": None,
            "softmax_temperature": 1.0,
        },
        "content_config": {"diagonal_scores": diagonal, "base_scores": base},
        "lambda_schedule_config": {"schedule_type": "custom", "lambdas_custom": summary["mixing"]},
        "save_dir": "./results/rollout/",
    }
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)
