"""Finding a loaded model's tensors in its checkpoint, whose names may differ, and writing the changed ones."""

import json
import shutil
from collections.abc import Collection
from pathlib import Path
from statistics import mode
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from posbias.models.families.config import read_config
from posbias.models.loading.checkpoint.source import SourceFolder


def stored_names(model: Any, source: SourceFolder, changed: Collection[Tensor]) -> dict[str, Tensor] | None:
    """The model's tensors under the source's names, or None if the source is not this model's checkpoint."""
    stored = {name: tensor.dtype for shard in source.shards for name, tensor in source.read(shard).items()}
    state = {name: tensor for name, tensor in model.state_dict().items() if not tensor.is_meta}
    config = read_config(source.path / "config.json")
    is_quantised = getattr(model, "is_quantized", False) or "quantization_config" in config
    if is_quantised:
        # Neighbours come along, since a checkpoint may hold the query, the key and the value as one tensor.
        places = {weight.data_ptr() for weight in changed}
        modules = {name.rsplit(".", 2)[0] for name, tensor in state.items() if tensor.data_ptr() in places}
        state = {name: tensor for name, tensor in state.items() if name.rsplit(".", 2)[0] in modules}
    tensors = _with_prefix(revert_weight_conversion(model, state), stored)
    saved = {tensor.data_ptr() for name, tensor in tensors.items() if name in stored}
    tensors = {name: t for name, t in tensors.items() if name in stored or t.data_ptr() not in saved}  # tied weights
    known = [name for name in tensors if name in stored and (stored[name].itemsize > 1 or not is_quantised)]
    is_ours = len(known) == len(tensors) if is_quantised else len(known) > len(tensors) / 2
    return tensors if is_ours else None


def _with_prefix(tensors: dict[str, Tensor], stored: Collection[str]) -> dict[str, Tensor]:
    """A checkpoint may lack the prefix that most names of the loaded model have, or hold that model as one part."""
    base = mode([f"{name.partition('.')[0]}." for name in tensors] or [""])

    def renamed(prefix: str) -> dict[str, Tensor]:
        outer = prefix.removesuffix(base) if prefix.endswith(base) else ""
        return {
            prefix + name.removeprefix(base) if name.startswith(base) else outer + name: tensor
            for name, tensor in tensors.items()
        }

    stem = next((name.removeprefix(base) for name in tensors if name.startswith(base)), "")
    prefixes = [name.removesuffix(stem) for name in sorted(stored) if stem and name.endswith(stem)]
    return max(map(renamed, [base, *prefixes]), key=lambda named: sum(name in stored for name in named))


def write_shards(source: SourceFolder, tensors: dict[str, Tensor], folder: Path, dtype: torch.dtype | None) -> None:
    """One at a time. A shard in which nothing changed is copied, and tensors that are new go into the last one."""
    left, shard_of, size = dict(tensors), {}, 0
    for shard in source.shards:
        old = source.read(shard)
        new = {name: _updated(stored, left.pop(name, stored), dtype) for name, stored in old.items()}
        if shard == source.shards[-1]:
            usual = dtype or max(new.values(), key=Tensor.numel).dtype
            new.update({name: t.to("cpu", usual if t.is_floating_point() else t.dtype) for name, t in left.items()})
        if all(tensor is old.get(name) for name, tensor in new.items()):
            shutil.copyfile(source.path / shard, folder / shard)
        elif shard.endswith(".safetensors"):
            with safetensors.safe_open(source.path / shard, "pt") as file:
                metadata = file.metadata()
            safetensors.torch.save_file({name: t.contiguous() for name, t in new.items()}, folder / shard, metadata)
        else:
            torch.save(new, folder / shard)
        shard_of.update(dict.fromkeys(new, shard))
        size += sum(tensor.nbytes for tensor in new.values()) - sum(tensor.nbytes for tensor in old.values())
    if source.index:
        _write_index(source.path / source.index, folder / source.index, shard_of, size)


def _updated(stored: Tensor, loaded: Tensor, dtype: torch.dtype | None) -> Tensor:
    """`stored` itself if nothing changed. The change is added to it, so a model loaded in 16 bits loses no digits."""
    wanted = dtype if dtype and stored.is_floating_point() and stored.dtype.itemsize > 1 else stored.dtype
    loaded = loaded.cpu()
    if loaded.shape != stored.shape:
        return loaded.to(wanted, copy=True)
    if loaded is stored or not loaded.is_floating_point():
        return stored.to(wanted) if loaded.equal(stored.to(loaded.dtype)) else loaded.to(wanted)
    # The caller may have loaded the model in fewer bits than it has now.
    if any(loaded.equal(stored.to(bits).to(loaded.dtype)) for bits in (loaded.dtype, torch.bfloat16, torch.float16)):
        return stored.to(wanted)
    return (stored.double() + (loaded.double() - stored.to(loaded.dtype).double())).to(wanted)


def _write_index(old: Path, new: Path, shard_of: dict[str, str], growth: int) -> None:
    index = json.loads(old.read_bytes())
    if not growth:
        shutil.copyfile(old, new)
        return
    if "total_size" in index.get("metadata", {}):
        index["metadata"]["total_size"] += growth
    new.write_text(json.dumps({**index, "weight_map": shard_of}, indent=2) + "\n")
