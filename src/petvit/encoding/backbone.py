"""Pretrained vision transformers, from timm or a local folder. Never random weights."""

import hashlib
from difflib import get_close_matches
from pathlib import Path
from typing import cast

import timm
import torch
from timm.layers import Attention, Mlp
from timm.models import VisionTransformer

from petvit.errors import PetvitError

FILES = ("config.json", "model.safetensors")
"""What a local backbone folder holds."""


def is_folder(backbone: str) -> bool:
    """Recipes give a folder by its absolute path, and public weights by their timm name."""
    return Path(backbone).is_absolute()


def load_backbone(backbone: str) -> VisionTransformer:
    """The network in float32 on the CPU, for pictures of any size that its patches divide."""
    if is_folder(backbone):
        if missing := [name for name in FILES if not (Path(backbone) / name).is_file()]:
            raise PetvitError(f"the backbone folder {backbone} has no {' and no '.join(missing)}")
        source, advice = f"local-dir:{backbone}", "it must hold a vision transformer saved by timm"
    else:
        known = timm.list_pretrained(["vit_*", "deit*", "test_vit*"])
        if backbone not in known and backbone not in {name.split(".")[0] for name in known}:
            [nearest] = get_close_matches(backbone, known, 1, 0)
            raise PetvitError(
                f"encoder.backbone is {backbone!r}, which is neither a folder nor a pretrained "
                f"vision transformer in timm; the nearest is {nearest}"
            )
        source = backbone
        advice = (
            f"without internet, copy {' and '.join(FILES)} from huggingface.co/timm/{backbone} "
            "into a folder and give --set encoder.backbone=FOLDER"
        )
    try:
        network = timm.create_model(source, pretrained=True, num_classes=0, dynamic_img_size=True)
    except Exception as error:  # timm, the hub and its HTTP client share no error type
        cause = (str(error).splitlines() or [type(error).__name__])[0][:200]
        raise PetvitError(f"cannot load the weights of {backbone} ({cause}); {advice}") from error
    return cast(VisionTransformer, network.eval().requires_grad_(False))


def lower_precision(network: VisionTransformer, dtype: torch.dtype) -> VisionTransformer:
    """Put attention and the MLPs, which are nearly all the work, in `dtype`.

    The picture and the sums between blocks stay in float32: bfloat16 would round uptake by 0.4%.
    """
    for module in network.modules():
        if isinstance(module, Attention | Mlp):
            module.to(dtype).register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))
    return network


def weights_digest(network: torch.nn.Module) -> str:
    """Tells whether two networks are the same, wherever each was loaded from."""
    digest = hashlib.sha256()
    for _, tensor in sorted(network.state_dict().items()):
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()
