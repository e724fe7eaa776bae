"""Models with random weights, which need no download."""

import json

import open_clip
import pytest
import torch
from safetensors.torch import save_file

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
SMALL = {
    "embed_dim": 32,
    "vision_cfg": {"image_size": 56, "layers": 2, "width": 96, "head_width": 32, "patch_size": 14},
    "text_cfg": {"context_length": 20, "width": 64, "heads": 2, "layers": 2},
}


def local_model(folder, **vision):
    config = SMALL | {"vision_cfg": SMALL["vision_cfg"] | vision}
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return str(folder)
