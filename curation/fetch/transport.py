"""One guarded HTTP request, with every way that it can fail turned into a reason or into trouble of our own."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from pairsift.curation.fetch.connections import Connections
from pairsift.curation.fetch.dns import PublicResolver, Resolver
from pairsift.curation.fetch.guards import public_socket, read_domains, require_public, require_unblocked
from pairsift.curation.fetch.opt_outs import AGENT
from pairsift.curation.fetch.trouble import OwnTrouble, Shortage
from pairsift.schemas.errors import PairsiftError, first_line, is_shortage
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import Reason, Rejected

# A deadline noticed this much later means that this process was not running.
_STALLED_SECONDS = 1
_NO_TIMEOUT = aiohttp.ClientTimeout(total=None)
_PROXY_ADVICE = "Check http_proxy and https_proxy"
_PROXY_REFUSES = f"The proxy wants another name or password. {_PROXY_ADVICE}."


class Transport:
    def __init__(self, options: FetchOptions, connections: Connections) -> None:
        self._options, self._connections = options, connections
        self._blocked = read_domains(options.block_domains)
        self._resolver = Resolver()
        # One context for all requests: making one reads every root certificate.
        self._tls = ssl.create_default_context()
        # aiohttp's own `trust_env` would also send the passwords in ~/.netrc.
        self._proxies = getproxies_environment()
        agent = f"{AGENT}/{version('pairsift')} (builds image datasets; obeys robots.txt and X-Robots-Tag)"
        self._headers = {
            "User-Agent": f"{agent} {options.user_agent_token or ''}".strip(),
            "Accept-Encoding": "identity",
        }
        self._no_cookies = aiohttp.DummyCookieJar()

    def check(self, url: URL) -> None:
        if self._blocked:
            require_unblocked(url, self._blocked)

    async def get[Output](
        self, url: URL, seconds: float, read: Callable[[aiohttp.ClientResponse], Awaitable[Output]]
    ) -> Output:
        """The deadline and the reasons cover `read` too. Redirects are not followed."""
        self.check(url)
        deadline = time.monotonic() + seconds
        try:
            async with asyncio.timeout(seconds):
                return await self._exchange(url, await self._proxy_for(url), read)
        except TimeoutError:
            if time.monotonic() > deadline + _STALLED_SECONDS:
                raise OwnTrouble("This machine keeps stalling. Check its load and memory") from None
            raise Rejected(Reason.TIMEOUT, f"not complete after {self._options.timeout:g} s") from None
        except (OSError, ValueError, aiohttp.ClientError, HttpProcessingError) as error:
            raise self._explained(error) from None

    async def close(self) -> None:
        await self._connections.close()
        await self._resolver.close()

    async def _exchange[Output](
        self, url: URL, proxy: str | None, read: Callable[[aiohttp.ClientResponse], Awaitable[Output]]
    ) -> Output:
        # The user's proxy may well be on a private address.
        guarded = not proxy and not self._options.allow_private_hosts
        session = await self._connections.take(origin := url.origin(), partial(self._session, guarded))
        response = None
        try:
            async with session.get(url, proxy=proxy, allow_redirects=False) as response:
                if proxy and response.status == 407:
                    raise PairsiftError(_PROXY_REFUSES)
                return await read(response)
        except Rejected as failure:
            if proxy and response is None:  # only the proxy's own name is looked up in here
                raise OwnTrouble(f"The proxy cannot be found ({failure.detail}). {_PROXY_ADVICE}") from None
            raise
        finally:
            if response is not None and response.content.is_eof():
                self._connections.keep(session, origin)
            else:
                await self._connections.drop(session)

    def _session(self, guarded: bool) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                ssl=self._tls,
                resolver=PublicResolver(self._resolver) if guarded else self._resolver,
                use_dns_cache=False,
                socket_factory=public_socket if guarded else None,
            ),
            headers=self._headers,
            cookie_jar=self._no_cookies,
            timeout=_NO_TIMEOUT,
            max_field_size=65_536,
        )

    async def _proxy_for(self, url: URL) -> str | None:
        proxy: str | None = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or proxy_bypass_environment(f"{url.raw_host}:{url.port}", self._proxies):
            return None
        if not self._options.allow_private_hosts:
            # Only the proxy sees the address connected to, so judge the name as we resolve it.
            for found in await self._resolver.resolve(url.raw_host or ""):
                require_public(found["host"])
        return proxy if "://" in proxy else f"http://{proxy}"

    def _explained(self, error: Exception) -> Exception:
        if is_shortage(error):
            return Shortage(f"This machine cannot open a connection ({first_line(error)}). Check `ulimit -n`")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            if not self._has_authorities():
                return PairsiftError(
                    "No HTTPS server can be verified, as this machine has no certificate authorities. Install its "
                    "ca-certificates package or set SSL_CERT_FILE, and run the same command again."
                )
            return Rejected(Reason.BAD_CERTIFICATE, first_line(error.certificate_error))
        if isinstance(error, aiohttp.ClientProxyConnectionError):
            return OwnTrouble(f"The proxy does not answer ({first_line(error)}). {_PROXY_ADVICE}")
        if isinstance(error, aiohttp.ClientHttpProxyError):  # its text would quote the proxy's password
            if error.status == 407:
                return PairsiftError(_PROXY_REFUSES)
            return Rejected(Reason.CONNECTION_FAILED, f"the proxy answered HTTP {error.status}")
        if isinstance(error, ValueError):
            return Rejected(Reason.BAD_URL, type(error).__name__)
        if isinstance(error, aiohttp.ClientError | HttpProcessingError | ConnectionError | ssl.SSLError):
            return Rejected(Reason.CONNECTION_FAILED, first_line(error))
        return error  # such as a full disk under a large body

    def _has_authorities(self) -> bool:
        folder = ssl.get_default_verify_paths().capath  # OpenSSL reads these only as it needs them
        return bool(self._tls.cert_store_stats()["x509"] or (folder and any(Path(folder).iterdir())))
