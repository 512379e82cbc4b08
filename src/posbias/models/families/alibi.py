"""The ALiBi slopes that each family really uses."""

import math
import struct

from posbias.models.families.config import Config, size, text_config


def standard_slopes(heads: int) -> list[float]:
    """ALiBi's rule: a geometric series for a power of two, and further heads from the next finer series."""
    power = 1 << (heads.bit_length() - 1)
    first = [2 ** (-8 * (h + 1) / power) for h in range(power)]
    return [*first, *(2 ** (-4 * (2 * h + 1) / power) for h in range(heads - power))]


def alibi_slopes(config: Config) -> list[float] | None:
    """Each head's slope as it enters the softmax; None for a model without ALiBi."""
    text = text_config(config)
    family, heads, width = text.get("model_type"), size(config, "heads"), size(config, "width")
    if heads is None:
        return None
    if family == "bloom" or (family == "mpt" and (text.get("attn_config") or {}).get("alibi", True)):
        # MPT orders its slopes as BLOOM does. transformers ignores `alibi_bias_max`, and so does this.
        return standard_slopes(heads)
    if family in ("falcon", "RefinedWebModel", "RefinedWeb") and text.get("alibi") and width:
        return [_as_bfloat16(slope) / math.sqrt(width // heads) for slope in standard_slopes(heads)]
    return None


def _as_bfloat16(value: float) -> float:
    (bits,) = struct.unpack("I", struct.pack("f", value))
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return float(struct.unpack("f", struct.pack("I", nearest_even))[0])
