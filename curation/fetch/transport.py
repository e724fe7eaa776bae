"""One guarded HTTP request, with every way that it can fail turned into a reason."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from pairsift.curation.fetch.dns import Resolver
from pairsift.curation.fetch.guards import public_socket, read_domains, require_public, require_unblocked
from pairsift.curation.fetch.opt_outs import AGENT
from pairsift.schemas.errors import first_line
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import Reason, Rejected


class Transport:
    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._blocked = read_domains(options.block_domains)
        self._resolver = Resolver()
        # One context for all requests: making one reads every root certificate.
        self._tls = ssl.create_default_context()
        # aiohttp's own `trust_env` would also send the passwords in ~/.netrc.
        self._proxies = getproxies_environment()
        self._direct = self._session(guarded=not options.allow_private_hosts)
        self._proxied = self._session(guarded=False)  # the user's proxy may well be on a private address

    def _session(self, guarded: bool) -> aiohttp.ClientSession:
        agent = f"{AGENT}/{version('pairsift')} (builds image datasets; obeys robots.txt and X-Robots-Tag)"
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                ssl=self._tls,
                resolver=self._resolver,
                use_dns_cache=False,
                socket_factory=public_socket if guarded else None,
            ),
            headers={
                "User-Agent": f"{agent} {self._options.user_agent_token or ''}".strip(),
                "Accept-Encoding": "identity",
            },
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            max_field_size=65_536,
        )

    def check(self, url: URL) -> None:
        require_unblocked(url, self._blocked)

    @asynccontextmanager
    async def get(self, url: URL, seconds: float) -> AsyncIterator[aiohttp.ClientResponse]:
        """The deadline and the reasons cover the reading of the body too. Redirects are not followed."""
        self.check(url)
        try:
            async with asyncio.timeout(seconds):
                proxy = await self._proxy_for(url)
                session = self._proxied if proxy else self._direct
                async with session.get(url, proxy=proxy, allow_redirects=False) as response:
                    yield response
        except TimeoutError:
            raise Rejected(Reason.TIMEOUT, f"not complete after {self._options.timeout:g} s") from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise Rejected(Reason.BAD_CERTIFICATE, first_line(error.certificate_error)) from None
        except aiohttp.ClientHttpProxyError as error:  # its text would quote the proxy's password
            raise Rejected(Reason.CONNECTION_FAILED, f"the proxy answered HTTP {error.status}") from None
        except ValueError as error:
            raise Rejected(Reason.BAD_URL, type(error).__name__) from None
        except (aiohttp.ClientError, HttpProcessingError, ConnectionError, ssl.SSLError) as error:
            raise Rejected(Reason.CONNECTION_FAILED, first_line(error)) from None

    async def _proxy_for(self, url: URL) -> str | None:
        proxy: str | None = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or proxy_bypass_environment(f"{url.raw_host}:{url.port}", self._proxies):
            return None
        if not self._options.allow_private_hosts:
            # Only the proxy sees the address connected to, so judge the name as we resolve it.
            for found in await self._resolver.resolve(url.raw_host or ""):
                require_public(found["host"])
        return proxy if "://" in proxy else f"http://{proxy}"

    async def close(self) -> None:
        await self._direct.close()
        await self._proxied.close()
        await self._resolver.close()
