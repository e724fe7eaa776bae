"""`pairsift curate` beside img2dataset + clip-retrieval, and against float32 open_clip."""

import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import open_clip
import torch
from PIL import Image

from benchmarks import web
from benchmarks.corpus import make_pairs
from benchmarks.harness import CORES, PAIRSIFT, arguments, fresh, peer, peer_inference, report, timed
from pairsift.curation.encoders.layers import Linear, cpu_runs_bf16
from pairsift.schemas.options import DEFAULT_MODEL, DEFAULT_THRESHOLD


def chain(options, listed, env, tuned):
    """As the two READMEs run it, or tuned: a shard and a single-threaded process for each core."""
    images, embeddings, log = fresh(options.work / "images"), fresh(options.work / "embeddings"), options.work / "log"
    download = [peer(options.peers, "img2dataset"), "--url_list", listed, "--output_folder", images]
    download += ["--input_format", "parquet", "--caption_col", "caption", "--image_size", 256]
    download += ["--output_format", "webdataset"]
    infer = peer_inference(options.peers)
    if tuned:
        download += ["--processes_count", CORES, "--thread_count", 32]
        download += ["--number_sample_per_shard", -(-options.pairs // CORES)]
        infer += ["--batch_size", 32]
        infers = [
            [*infer, "--input_dataset", images / f"{n:05d}.tar", "--output_folder", embeddings / str(n)]
            for n in range(CORES)
        ]
        env = env | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    else:
        download += ["--thread_count", 64]
        infers = [[*infer, "--input_dataset", images / "00000.tar", "--output_folder", embeddings]]
    steps = timed(download, log=log, env=env), timed(*infers, log=log, env=env)
    embedded = sum(len(np.load(path)) for path in embeddings.rglob("text_emb_*.npy"))
    assert embedded == options.pairs, f"the chain embedded {embedded} pairs"
    report("chain, tuned" if tuned else "chain, as in its README", download=steps[0], inference=steps[1])
    return steps[0].seconds + steps[1].seconds


def on_each_core(function, items):
    with ThreadPoolExecutor(CORES, initializer=lambda: (torch.get_num_threads(), torch.set_num_threads(1))) as pool:
        return list(pool.map(torch.inference_mode()(function), items))


def reference_scores(pairs, work):
    model, transform = open_clip.create_model_from_pretrained(DEFAULT_MODEL)
    tokenizer = open_clip.get_tokenizer(DEFAULT_MODEL)

    def score(batch):
        images = torch.stack([transform(Image.open(work / "www" / name)) for name, _ in batch])
        texts = model.encode_text(tokenizer([caption for _, caption in batch]), normalize=True)
        return (model.eval().encode_image(images, normalize=True) * texts).sum(1)

    return torch.cat(on_each_core(score, [pairs[start : start + 20] for start in range(0, len(pairs), 20)])).numpy()


def peak_flops():
    """The best rate of large matrix products on all cores at once, in the precision that `curate` chooses."""
    matrix = torch.randn(2048, 2048).to(torch.bfloat16 if cpu_runs_bf16() else torch.float32)
    multiply = Linear(matrix, None, matrix.dtype)

    def best(_):
        times = []
        for _ in range(10):
            started = time.perf_counter()
            multiply(matrix)
            times.append(time.perf_counter() - started)
        return 2 * 2048**3 / min(times)

    return sum(on_each_core(best, range(CORES)))


def executed_flops(pairs):
    """The dense products of ViT-B/32 that we really compute: no padding, and one token in the last block."""
    tokens = (open_clip.get_tokenizer("ViT-B-32")([caption for _, caption in pairs]).argmax(1) + 1).sum().item()

    def tower(width, count):
        return 2 * width**2 * (11 * 12 * count + 2 * count + 10 * len(pairs))

    return tower(768, 50 * len(pairs)) + 2 * 49 * 3072 * 768 * len(pairs) + tower(512, tokens)


def ours(options, listed, env, threshold):
    output = fresh(options.work / f"dataset-{threshold}")
    command = [PAIRSIFT, "curate", listed, "-o", output, "--allow-private-hosts", "--threshold", threshold]
    timing = timed(command, log=options.work / "log", env=env)
    query = " UNION ALL ".join(
        f"SELECT input_row, similarity, {part == 'pairs'} AS kept FROM '{output}/{part}/*.parquet'"
        for part in ("pairs", "rejects")
    )
    return timing, duckdb.sql(f"{query} ORDER BY input_row").fetchnumpy()


def main():
    parser = arguments(__doc__)
    parser.add_argument("--pairs", type=int, default=2000)
    parser.add_argument("--memory-only", action="store_true", help="one run of ours with all kept, for its peak memory")
    options = parser.parse_args()
    pairs = make_pairs(options.data, options.work, options.pairs)
    listed = web.write_list(pairs, "https", options.work / "curate.parquet")
    with web.serving(options.work) as env:
        if options.memory_only:
            report("pairsift, all kept", pairs=len(pairs), **ours(options, listed, env, "none")[0]._asdict())
            return
        peers = [] if options.only_ours else [chain(options, listed, env, tuned) for tuned in (False, True)]
        runs = {threshold: ours(options, listed, env, threshold) for threshold in (DEFAULT_THRESHOLD, "none")}
    peak, flops = peak_flops(), executed_flops(pairs)
    report("machine", cores=CORES, bf16=cpu_runs_bf16(), peak_gflops=round(peak / 1e9))
    for threshold, (timing, rows) in runs.items():
        ratios = [round(seconds / timing.seconds, 2) for seconds in peers]
        share = round(flops / timing.seconds / peak, 2)
        report(
            f"pairsift, threshold {threshold}",
            **timing._asdict(),
            kept=int(rows["kept"].sum()),
            times_readme_and_tuned=ratios,
            share_of_peak=share,
        )
    if not options.only_ours:
        reference, rows = reference_scores(pairs, options.work), runs[DEFAULT_THRESHOLD][1]
        errors, differing = np.abs(rows["similarity"] - reference), (reference >= DEFAULT_THRESHOLD) != rows["kept"]
        report(
            "against open_clip",
            rows_that_differ=int(differing.sum()),
            mean=float(errors.mean()),
            worst=float(errors.max()),
        )


if __name__ == "__main__":
    main()
