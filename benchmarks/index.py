"""`pairsift index` and `serve` beside autofaiss, FAISS HNSW and `clip-retrieval back`, on text queries."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import faiss
import numpy as np
import requests
import torch

import pairsift
from benchmarks import galleries
from benchmarks.harness import CORES, PAIRSIFT, arguments, fresh, peer, report, timed
from pairsift.curation.index.exact import rescore, scan

PORT = 18082


@contextmanager
def one_thread():
    faiss.omp_set_num_threads(1)
    torch.set_num_threads(1)
    yield
    faiss.omp_set_num_threads(CORES)
    torch.set_num_threads(CORES)


def measured(search, queries, truth):
    """Recall@10 and speed, one query at a time on one thread."""
    with one_thread():
        started = time.perf_counter()
        found = [search(query[None]) for query in queries]
        speed = len(queries) / (time.perf_counter() - started)
    recall = np.mean([len(set(ids) & set(true)) / 10 for ids, true in zip(found, truth, strict=False)])
    return {"recall": round(float(recall), 4), "queries_per_second": round(speed, 1)}


def ours(dataset, target, queries, truth, log):
    timing = timed([PAIRSIFT, "index", dataset, "--only", "images", "--rebuild", "--recall", target], log=log)
    built = json.loads((dataset / "index/images.json").read_text())
    with (dataset / "index" / built["build"] / "vectors.f16").open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    gallery = pairsift.Gallery(dataset)
    gallery.ranker.searcher("images")

    def search(query):
        return [int(hit["url"].rpartition("/")[2]) for hit in gallery.search_vectors(query)[0]]

    cold = measured(search, queries[:50], truth)["queries_per_second"]
    gallery.search_vectors(queries[0], exact=True)  # reads the vectors into the cache
    warm = measured(search, queries, truth)
    sizes = {
        "bytes_per_vector": round(built["index_bytes"] / built["items"], 1),
        "rescoring_mb": built["rescoring_bytes"] / 1e6,
    }
    report(
        f"pairsift --recall {target}",
        kind=built["kind"],
        build=timing,
        **sizes,
        **warm,
        cold_queries_per_second=cold,
        reported=built["tunings"],
    )
    return warm["recall"]


def autofaiss(options, embeddings, folder, vectors, queries, truth):
    folder.mkdir()
    command = [
        peer(options.peers, "autofaiss"),
        "build_index",
        "--embeddings",
        embeddings / "img_emb",
        "--metric_type",
        "ip",
    ]
    command += [
        "--index_path",
        folder / "image.index",
        "--index_infos_path",
        folder / "infos.json",
        "--nb_cores",
        CORES,
    ]
    command += ["--max_index_memory_usage", f"{len(vectors) // 10}KB", "--current_memory_available", "16G"]
    timing = timed(command, log=options.work / "log")
    index, key = (
        faiss.read_index(str(folder / "image.index")),
        json.loads((folder / "infos.json").read_text())["index_key"],
    )
    size = round((folder / "image.index").stat().st_size / len(vectors), 1)
    report(
        "autofaiss",
        key=key,
        build=timing,
        bytes_per_vector=size,
        **measured(lambda query: index.search(query, 10)[1][0], queries[:500], truth),
    )
    for depth in (100, 1000):
        search = lambda query, depth=depth: rescore(vectors, query, index.search(query, depth)[1], 10)[1][0]  # noqa: E731
        report(f"autofaiss, top {depth} rescored", **measured(search, queries[:500], truth))


def hnsw(vectors, queries, truth, recalls):
    """Half-precision vectors, which are faster than float32, and the least efSearch that matches our recall."""
    started = time.monotonic()
    index = faiss.IndexHNSWSQ(vectors.shape[1], faiss.ScalarQuantizer.QT_fp16, 32, faiss.METRIC_INNER_PRODUCT)
    index.train(vectors[:1000].astype(np.float32))
    index.add(vectors.astype(np.float32))
    seconds = round(time.monotonic() - started, 1)
    efforts = iter(np.geomspace(16, 8192, 37).astype(int).tolist())
    for recall in sorted(recalls):
        for effort in efforts:
            index.hnsw.efSearch = effort
            found = index.search(queries[:1000], 10)[1]
            if np.mean([np.isin(true, ids).mean() for ids, true in zip(found, truth, strict=False)]) >= recall:
                break
        figures = measured(lambda query: index.search(query, 10)[1][0], queries[:1000], truth)
        report(f"HNSW32 at {recall}", build_seconds=seconds, ef_search=index.hnsw.efSearch, **figures)


def over_http(name, command, texts, options):
    def ask(text):
        started = time.perf_counter()
        body = {
            "text": text,
            "modality": "image",
            "num_images": 10,
            "num_result_ids": 10,
            "indice_name": "gallery",
            "deduplicate": False,
        }
        assert len(requests.post(f"http://127.0.0.1:{PORT}/knn-service", json.dumps(body)).json()) == 10
        return time.perf_counter() - started

    with (
        (options.work / "log").open("a") as log,
        subprocess.Popen(list(map(str, command)), stdout=log, stderr=log) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(requests.ConnectionError):
                    ask("a dog")
                    break
                time.sleep(0.5)
            median = np.median([ask(text) for text in texts[:100]])
            with ThreadPoolExecutor(8) as pool:
                started = time.perf_counter()
                count = len(list(pool.map(ask, texts[100:400])))
            report(
                name,
                median_ms=round(1000 * median, 1),
                per_second_with_8_clients=round(count / (time.perf_counter() - started), 1),
            )
            photo = next(options.data.glob("coco/images/*.jpg"))
            client = f"""from clip_retrieval.clip_client import ClipClient
client = ClipClient("http://127.0.0.1:{PORT}/knn-service", "gallery", num_images=3)
print("ClipClient:", len(client.query(text="a dog")), len(client.query(image="{photo}")))"""
            if name == "pairsift serve" and not (options.only_ours or options.only_hnsw):
                subprocess.run([peer(options.peers, "python"), "-c", client], check=True)
        finally:
            server.terminate()


def back_command(options, embeddings, folder):
    (folder / "metadata").symlink_to((embeddings / "metadata").absolute())
    settings = {
        "indice_folder": str(folder),
        "clip_model": "open_clip:ViT-B-32-quickgelu/openai",
        "columns_to_return": ["url", "caption"],
    }
    (folder / "indices.json").write_text(
        json.dumps({"gallery": settings | {"provide_aesthetic_embeddings": False, "enable_mclip_option": False}})
    )
    # It would listen on every interface.
    code = f"""import flask, clip_retrieval
run = flask.Flask.run
flask.Flask.run = lambda app, **given: run(app, **given | {{"host": "127.0.0.1"}})
clip_retrieval.clip_back("{folder}/indices.json", port={PORT})"""
    return [peer(options.peers, "python"), "-c", code]


def main():
    parser = arguments(__doc__)
    parser.add_argument(
        "--vectors", type=int, default=1_000_000, help="2500 is the real gallery; any other is simulated"
    )
    parser.add_argument("--recalls", type=float, nargs="+", default=[0.95], help="the last one's index is served")
    parser.add_argument("--unseen", action="store_true", help="simulate from the training photos alone")
    parser.add_argument("--only-hnsw", action="store_true", help="skip the other peers")
    options = parser.parse_args()
    real, train, test = galleries.flickr8k(options.data, options.work)
    real = real[np.unique(train.image)] if options.unseen else real
    folder, log = options.work / f"gallery-{options.vectors}{'-unseen' * options.unseen}", options.work / "log"
    embeddings, dataset = folder / "embeddings", folder / "dataset"
    if not dataset.exists():
        galleries.write_embeddings(fresh(embeddings), real, train, options.vectors)
        report(
            "import",
            **timed([PAIRSIFT, "import", embeddings, "-o", dataset, "--model", galleries.MODEL], log=log)._asdict(),
        )
    vectors = np.concatenate(
        [np.load(path) for path in sorted(embeddings.glob("img_emb/*"), key=lambda path: (len(path.name), path))]
    )
    queries, texts = np.stack(test.text_embedding).astype(np.float32), test.caption.tolist()
    truth = scan(vectors, queries, 10)[1]
    report("gallery", vectors=len(vectors), simulated=len(vectors) != len(real))
    recalls = [min(0.995, ours(dataset, target, queries, truth, log)) for target in options.recalls]
    over_http("pairsift serve", [PAIRSIFT, "serve", dataset, "--port", PORT], texts, options)
    if not options.only_ours:
        hnsw(vectors, queries, truth, recalls)
    if not options.only_ours and not options.only_hnsw:
        autofaiss(options, embeddings, fresh(folder / "autofaiss"), vectors, queries, truth)
        over_http("clip-retrieval back", back_command(options, embeddings, folder / "autofaiss"), texts, options)


if __name__ == "__main__":
    main()
