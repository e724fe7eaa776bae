"""On local files: the encoder's error in each precision, and `curate` beside a plain open_clip loop."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import open_clip
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

from benchmarks.corpus import make_pairs
from benchmarks.harness import CORES, PAIRSIFT, arguments, fresh, report, timed
from pairsift.curation.encoders.checkpoints import find_checkpoint
from pairsift.curation.encoders.encoder import Encoder, use_one_core
from pairsift.curation.encoders.transformer import cpu_runs_bf16
from pairsift.schemas.options import DEFAULT_MODEL

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@torch.inference_mode()
def plain_loop(name, pairs, folder, half):
    """What a user would write: a DataLoader with a process for each core. It stores nothing."""
    model, transform = open_clip.create_model_from_pretrained(name, device=DEVICE)
    tokenizer = open_clip.get_tokenizer(name)

    def load(batch):
        images = torch.stack([transform(Image.open(folder / file)) for file, _ in batch])
        return images, tokenizer([caption for _, caption in batch])

    loader = torch.utils.data.DataLoader(pairs, 128, num_workers=CORES, collate_fn=load, pin_memory=DEVICE == "cuda")
    with torch.autocast(DEVICE, enabled=half), torch.backends.cudnn.flags(enabled=True, allow_tf32=half):
        batches = [
            [model.eval().encode_image(images.to(DEVICE), True).cpu(), model.encode_text(ids.to(DEVICE), True).cpu()]
            for images, ids in loader
        ]
    return [torch.cat(part).float().numpy() for part in zip(*batches, strict=True)]


def precision(checkpoint, device, name, pairs, folder, reference):
    encoder = Encoder(checkpoint, device, name)
    prepared = [encoder.prepare(Image.open(folder / file)) for file, _ in pairs]

    def embed(start):
        rows = slice(start, start + encoder.batch_size)
        return encoder.embed_images(prepared[rows]), encoder.embed_texts([caption for _, caption in pairs[rows]])

    with ThreadPoolExecutor(CORES, initializer=use_one_core) as pool:
        list(pool.map(embed, [0] * CORES))
        started = time.monotonic()
        ours = [
            np.concatenate(part)
            for part in zip(*pool.map(embed, range(0, len(pairs), encoder.batch_size)), strict=True)
        ]
    rate = round(len(pairs) / (time.monotonic() - started), 1)
    errors = np.abs((ours[0] * ours[1]).sum(1) - (reference[0] * reference[1]).sum(1))
    cosine = min(float((mine * theirs).sum(1).min()) for mine, theirs in zip(ours, reference, strict=True))
    report(
        f"{device}, {name}", pairs_per_second=rate, mean=float(errors.mean()), worst=float(errors.max()), cosine=cosine
    )


def main():
    parser = arguments(__doc__)
    parser.add_argument("--pairs", type=int, default=40_000 if DEVICE == "cuda" else 500)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--plain-loop", action="store_true", help="run only that, as this script does to time it")
    options = parser.parse_args()
    pairs, folder = make_pairs(options.data, options.work, options.pairs), options.work / "www"
    checkpoint, log = find_checkpoint(options.model), options.work / "log"
    if options.plain_loop:
        plain_loop(checkpoint.open_clip_name, pairs, folder, half=DEVICE == "cuda")
        return
    listed = options.work / "local.parquet"
    pq.write_table(pa.Table.from_pylist([{"path": f"www/{file}", "caption": text} for file, text in pairs]), listed)
    for threshold in ("0.28", "none"):
        command = [PAIRSIFT, "curate", listed, "-o", fresh(options.work / "local"), "--model", options.model]
        report(
            f"pairsift, threshold {threshold}",
            pairs=len(pairs),
            **timed([*command, "--threshold", threshold], log=log)._asdict(),
        )
    if options.only_ours:
        return
    report(
        "plain loop", **timed([sys.executable, "-m", __spec__.name, *sys.argv[1:], "--plain-loop"], log=log)._asdict()
    )
    reference = plain_loop(checkpoint.open_clip_name, pairs[:2000], folder, half=False)
    cases = (
        [("cpu", "fp32")]
        + [("cpu", "bf16")] * cpu_runs_bf16()
        + [("cuda", "fp32"), ("cuda", "fp16")] * (DEVICE == "cuda")
    )
    for device, name in cases:
        precision(checkpoint, device, name, pairs[:2000], folder, reference)


if __name__ == "__main__":
    main()
