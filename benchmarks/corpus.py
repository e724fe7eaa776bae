"""Full-size photos with distinct bytes, and distinct captions for them."""

import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageOps

DISTINCT_CROPS = 2000


def make_pairs(data, work, count):
    """File names and distinct captions. About one caption in nine is true of its photo; the rest are alt text."""
    coco = pq.read_table(data / "coco/pairs.parquet").to_pylist()
    alt_texts = list(dict.fromkeys(pq.read_table(data / "web-captions.parquet")["caption"].drop_null().to_pylist()))
    random.Random(0).shuffle(coco)
    folder, seen, pairs = work / "www", set(), []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        crop = number % DISTINCT_CROPS
        row = coco[crop // 9 if crop % 9 == 0 else crop % len(coco)]
        path = folder / f"{number}.jpg"
        if not path.exists():
            # Bytes after a JPEG's end marker make a new file of an earlier crop.
            earlier = (folder / f"{crop}.jpg").read_bytes() + str(number).encode() if crop < number else None
            path.write_bytes(earlier or _crop(data / "coco" / row["path"], number))
        caption = row["caption"] if crop % 9 == 0 else alt_texts[number % len(alt_texts)]
        caption = f"{caption} {number}" if caption in seen else caption
        seen.add(caption)
        pairs.append((path.name, caption))
    return pairs


def local_list(data, work, count):
    rows = [{"path": f"www/{file}", "caption": text} for file, text in make_pairs(data, work, count)]
    pq.write_table(pa.Table.from_pylist(rows), listed := work / "local.parquet")
    return listed


def _crop(path, seed):
    chance, buffer = random.Random(seed), io.BytesIO()
    image = ImageOps.crop(Image.open(path).convert("RGB"), tuple(chance.randrange(12) for _ in range(4)))
    image.save(buffer, "JPEG", quality=95, comment=str(seed))
    return buffer.getvalue()
