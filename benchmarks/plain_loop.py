"""What a user would write in place of `curate`: open_clip and a DataLoader with a process for each core.

It hashes and stores nothing. Run as a module, it prints how long it took once the model was loaded.
"""

import sys
import time
from pathlib import Path

import open_clip
import pyarrow.parquet as pq
import torch
from PIL import Image

from benchmarks.plain_stored import DEVICE, HAS_HALF, data_loader


@torch.inference_mode()
def plain_scores(model_name, listed, half, rows=None):
    """The scores, and the seconds that the loop took. Without `half`, they are the float32 reference."""
    model, transform = open_clip.create_model_from_pretrained(model_name, device=DEVICE)
    model, tokenizer = model.eval(), open_clip.get_tokenizer(model_name)
    pairs, started = pq.read_table(listed)[:rows].to_pylist(), time.monotonic()

    def load(batch):
        images = torch.stack([transform(Image.open(listed.parent / pair["path"])) for pair in batch])
        return images, tokenizer([pair["caption"] for pair in batch])

    scores = []
    with torch.autocast(DEVICE, enabled=half), torch.backends.cudnn.flags(enabled=True, allow_tf32=half):
        for images, ids in data_loader(pairs, load):
            images, ids = images.to(DEVICE, non_blocking=True), ids.to(DEVICE, non_blocking=True)
            scores.append((model.encode_image(images, True) * model.encode_text(ids, True)).float().sum(1))
    return torch.cat(scores).cpu().numpy(), time.monotonic() - started


if __name__ == "__main__":
    print(plain_scores(sys.argv[1], Path(sys.argv[2]), half=HAS_HALF and sys.argv[3] == "half")[1])
