"""Training set-ups in which a remedy cannot work, found before the first step."""

from typing import Any

from torch import nn

from posbias.errors import InputError


def refuse_model(model: nn.Module) -> None:
    for module in model.modules():
        kinds = {kind.__name__ for kind in type(module).__mro__}
        if kinds & {"FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine"}:
            raise _sharded()
        if "DataParallel" in kinds:
            raise _data_parallel()
        if "OptimizedModule" in kinds or module._compiled_call_impl is not None:
            raise _compiled()
        options = getattr(getattr(module, "_gradient_checkpointing_func", None), "keywords", None)
        if getattr(module, "gradient_checkpointing", False) and options and options.get("use_reentrant"):
            raise _reentrant()


def refuse_sharding(trainer: Any) -> None:
    if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        raise _sharded()


def refuse_trainer(trainer: Any) -> None:
    arguments = trainer.args
    refuse_sharding(trainer)
    if arguments.n_gpu > 1:
        raise _data_parallel()
    if arguments.torch_compile:
        raise _compiled()
    if arguments.gradient_checkpointing and (arguments.gradient_checkpointing_kwargs or {}).get("use_reentrant"):
        raise _reentrant()
    if arguments.fp16:
        raise InputError("Adjoints underflow in float16. Train with bf16=True, or in float32.")
    if getattr(arguments, "use_liger_kernel", False):
        raise InputError("Liger's kernels give no logits and no second derivative. Set use_liger_kernel=False.")


def explained(error: BaseException) -> InputError | None:
    """The remedy for an error of PyTorch that means that some layer has no second derivative."""
    words = str(error)
    if "use_reentrant" in words:
        return _reentrant()
    if (
        "double backward" in words
        or "once_differentiable" in words
        or ("derivative for" in words and "not implemented" in words)
    ):
        return InputError(
            f"A layer of this model has no second derivative ({words[:150]}). Use its plain PyTorch version."
        )
    return None


def _sharded() -> InputError:
    return InputError(
        "FSDP and DeepSpeed free weights after one backward pass, and this needs more. Use DDP, perhaps with LoRA."
    )


def _data_parallel() -> InputError:
    return InputError("DataParallel splits the batch out of a remedy's sight. Launch with torchrun, for DDP.")


def _compiled() -> InputError:
    return InputError("A compiled graph allows one backward pass, and a remedy needs more. Train without compiling.")


def _reentrant() -> InputError:
    return InputError("Reentrant checkpointing allows no inner gradient. Set use_reentrant=False.")
