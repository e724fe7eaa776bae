"""A small web on loopback: full-size photos with distinct bytes, behind nginx on many hosts."""

import io
import random
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import trustme
from PIL import Image, ImageOps

HOSTS = [f"127.0.1.{number}" for number in range(1, 201)]
PORTS = {"http": 18080, "https": 18443}
# With trouble on, a tenth of the hosts: half are slow, a quarter refuse connections and a quarter never answer.
SLOW, REFUSING, SILENT = HOSTS[0::20], HOSTS[10::40], HOSTS[30::40]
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


def _crop(path, seed):
    chance, buffer = random.Random(seed), io.BytesIO()
    image = ImageOps.crop(Image.open(path).convert("RGB"), tuple(chance.randrange(12) for _ in range(4)))
    image.save(buffer, "JPEG", quality=95, comment=str(seed))
    return buffer.getvalue()


def write_list(pairs, scheme, path):
    urls = [f"{scheme}://{HOSTS[n % len(HOSTS)]}:{PORTS[scheme]}/{name}" for n, (name, _) in enumerate(pairs)]
    pq.write_table(pa.table({"url": urls, "caption": [caption for _, caption in pairs]}), path)
    return path


@contextmanager
def serving(work, trouble=False):
    """Yields the environment in which clients trust the system's authorities, as usual, and ours too."""
    work, authority = work.absolute(), trustme.CA()
    authority.issue_cert(*HOSTS).private_key_and_cert_chain_pem.write_to_path(work / "server.pem")
    system = Path(ssl.get_default_verify_paths().cafile).read_bytes()
    (work / "trusted.pem").write_bytes(system + authority.cert_pem.bytes())
    healthy = [host for host in HOSTS if not trouble or host not in SLOW + REFUSING + SILENT]
    servers = _server(healthy, "") + (_server(SLOW, "limit_rate 50k;") if trouble else "")
    temporary = "".join(
        f"{kind}_temp_path {work}/nginx;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (work / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {work}/nginx.pid; events {{ worker_connections 8192; }}
        http {{
            access_log off; log_not_found off; sendfile on; default_type image/jpeg; root {work}/www; {temporary}
            ssl_certificate {work}/server.pem; ssl_certificate_key {work}/server.pem; ssl_protocols TLSv1.2 TLSv1.3;
            {servers}
        }}""")
    with ExitStack() as stack:
        for host in SILENT if trouble else ():
            stack.enter_context(socket.create_server((host, PORTS["https"]), backlog=1024))
        nginx = stack.enter_context(subprocess.Popen(["nginx", "-e", work / "nginx.log", "-c", work / "nginx.conf"]))
        stack.callback(nginx.terminate)
        time.sleep(1)
        assert nginx.poll() is None, f"nginx did not start: see {work}/nginx.log"
        yield {"SSL_CERT_FILE": str(work / "trusted.pem"), "no_proxy": "*"}


def _server(hosts, extra):
    listens = "".join(f"listen {host}:{PORTS['http']}; listen {host}:{PORTS['https']} ssl;\n" for host in hosts)
    return f"server {{ {listens} {extra} }}"
