"""What differs between the releases of transformers, and between its model classes."""

import copy
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from bench.spec.errors import RunError

_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")


@cache
def _parameters(function: Any) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def cache_argument(module: Any) -> str | None:
    """The name under which the module takes its cache and returns it. None if it keeps none."""
    accepted = _parameters(type(module).forward)
    return next((name for name in ("cache", "past_key_values", "cache_params") if name in accepted), None)


def forward(module: Any, cache: Any, **arguments: Any) -> tuple[Tensor, Any]:
    """The logits, or a body's hidden states, at the last `logits_to_keep` places or more; and the cache after it."""
    ours = module.__dict__.get("tuned_forward")
    return ours(cache, **arguments) if ours else stock_forward(module, cache, **arguments)


def stock_forward(module: Any, cache: Any, **arguments: Any) -> tuple[Tensor, Any]:
    """Optional arguments that the module lacks are left out."""
    name = cache_argument(module)
    assert name is not None, "checked when the model is loaded"
    for optional in ("logits_to_keep", "position_ids"):
        if optional not in _parameters(type(module).forward):
            arguments.pop(optional, None)
    if cache is not None and "attention_mask" in arguments and not _has_attention(module):
        del arguments["attention_mask"]  # Mamba masks its inputs with it, and only the first call has padding
    if cache is not None and "position_ids" not in arguments and type(module).__name__.startswith("Bamba"):
        ids = arguments["input_ids"]  # left to itself, it counts from 0 in every call
        arguments["position_ids"] = torch.arange(ids.shape[1], device=ids.device)[None] + cache.get_seq_length()
    output = module(**arguments, **{name: cache}, use_cache=True)
    if not hasattr(output, name):  # RecurrentGemma, whose state is in its layers
        raise RunError(
            f"{type(module).__name__} does not return its cache, which every suite needs. Use another model."
        )
    return output.logits if hasattr(output, "logits") else output.last_hidden_state, getattr(output, name)


def has_recurrent_state(module: Any) -> bool:
    """Whether some layer folds the past into a state, from which no token can be taken out again."""
    is_xlstm = module.config.model_type == "xlstm"  # which lists no layer types
    return bool(getattr(module, "_is_stateful", False) or _layer_types(module) - _ATTENTION or is_xlstm)


def has_experts(module: Any) -> bool:
    config = module.config.get_text_config()
    return any((getattr(config, name, 0) or 0) > 1 for name in _EXPERTS)


def _has_attention(module: Any) -> bool:
    return cache_argument(module) != "cache_params" and _layer_types(module) != {"linear_attention"}


def _layer_types(module: Any) -> set[str]:
    return set(getattr(module.config.get_text_config(), "layer_types", None) or ())


def takes_any_mask(module: Any) -> bool:
    """Whether a mask and positions alone decide what a token sees, wherever in the cache its past lies."""
    kernel = str(module.config._attn_implementation).removeprefix("invariant_")
    is_modern = getattr(module, "_supports_attention_backend", False)  # older classes build masks and biases by slot
    has_positions = "position_ids" in _parameters(type(module).forward)
    is_plain = not has_recurrent_state(module) and "chunked_attention" not in _layer_types(module)
    # These rotations change with the longest text in a call, so one prompt would change another's logits.
    rotation = str(getattr(module.config.get_text_config(), "rope_parameters", ""))
    is_plain = is_plain and not any(f"'{kind}'" in rotation for kind in ("longrope", "dynamic"))
    return bool(is_modern and has_positions and is_plain and kernel in ("sdpa", "eager"))


def masks(module: Any, mask: Callable[[int | None], Tensor]) -> Tensor | dict[str, Tensor]:
    """The attention_mask argument, from a function that makes the mask for a sliding window, or for none."""
    config, kinds = module.config.get_text_config(), _layer_types(module)
    # A checkpoint may have the key although its class ignores it.
    is_declared = hasattr(type(config), "sliding_window") or "sliding_window" in _parameters(type(config).__init__)
    window = config.sliding_window if is_declared else None
    if len(kinds) > 1:
        return {"full_attention": mask(None), "sliding_attention": mask(window)}
    return mask(None if kinds == {"full_attention"} else window)


def gather(cache: Any, rows: Tensor, slots: Tensor) -> None:
    """Leave a rewindable cache with just these rows, and of each these slots [rows, length]."""
    for layer in cache.layers:
        if layer.keys is not None:  # [rows, heads, slots, width]
            layer.keys, layer.values = (
                each[rows[:, None], :, slots].transpose(1, 2) for each in (layer.keys, layer.values)
            )


def rewindable_cache() -> Any:
    """Made without a config, every layer keeps its whole past; the mask still applies a sliding window."""
    return DynamicCache()


def copied(cache: Any) -> Any:
    """Of a view, deepcopy alone would copy all that lies beneath it."""
    held = (each for layer in getattr(cache, "layers", ()) for each in vars(layer).values() if isinstance(each, Tensor))
    return copy.deepcopy(cache, {id(each): each.clone() for each in held})


def copy_of_start(cache: Any, length: int) -> Any:
    """A new rewindable cache, filled with the first entries of one."""
    start = rewindable_cache()
    for index, layer in enumerate(cache.layers):
        if layer.keys is not None:
            start.update(layer.keys[..., :length, :], layer.values[..., :length, :], index)
    return start
