"""A small web on loopback: the corpus behind nginx on many hosts."""

import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import trustme

HOSTS = [f"127.0.1.{number}" for number in range(1, 201)]
PORTS = {"http": 18080, "https": 18443}
# With trouble on, a tenth of the hosts: half are slow, a quarter refuse connections and a quarter never answer.
SLOW, REFUSING, SILENT = HOSTS[0::20], HOSTS[10::40], HOSTS[30::40]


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
