"""WARC and WAT files in Common Crawl's layout."""

import base64
import gzip
import hashlib
import json


def record(kind, url, block, content_type="application/json"):
    digest = base64.b32encode(hashlib.sha1(block).digest()).decode()
    headers = {
        "WARC-Type": kind,
        "WARC-Target-URI": url,
        "WARC-Date": "2024-05-18T01:58:10Z",
        "WARC-Record-ID": f"<urn:sha1:{digest}>",
        "Content-Type": content_type,
        "Content-Length": len(block),
        "WARC-Block-Digest": f"sha1:{digest}",
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"WARC/1.0\r\n{lines}\r\n".encode() + block + b"\r\n\r\n"


def wat_record(url, payload, kind="response"):
    envelope = {
        "Payload-Metadata": payload,
        "Format": "WARC/1.0",
        "WARC-Header-Metadata": {"WARC-Type": kind, "WARC-Date": "2024-05-18T01:58:10Z", "WARC-Target-URI": url},
    }
    content = {"Container": {"Filename": "simulated.warc.gz", "Compressed": True}, "Envelope": envelope}
    return record("metadata", url, json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode())


def image_link(url, alt):
    return {"path": "IMG@/src", "url": url} | ({} if alt is None else {"alt": alt})


def wat_page(url, images=(), head=None, headers=None, links=None):
    links = links or [{"path": "A@/href", "url": "/about", "text": "About"}, *(image_link(*own) for own in images)]
    response = {"Response-Message": {"Status": "200"}, "Headers": headers or {"Content-Type": "text/html"}}
    return wat_record(
        url, {"HTTP-Response-Metadata": response | {"HTML-Metadata": {"Head": head or {}, "Links": links}}}
    )


def warc_page(url, body, headers="Content-Type: text/html", status="200 OK"):
    block = f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + (body.encode() if isinstance(body, str) else body)
    return record("response", url, block, "application/http; msgtype=response")


def members(records):
    return [gzip.compress(own, 6, mtime=0) for own in records]


def write_crawl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(members(records) if path.suffix == ".gz" else records))
    return path
