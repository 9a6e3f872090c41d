"""What the clouds' metadata services have in common."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field

import aiohttp

from agent.core.errors import NodegraceError

DEFAULT_ENDPOINT = "http://169.254.169.254"
TIMEOUT = 2.0
_MAX_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Notice:
    reason: str
    due: float  # the earliest time, in seconds since the epoch
    is_past: bool = False  # it probably caused this boot, so it keeps a drain and begins none
    # This lets the event begin at once, and is set only if that hurries no other machine.
    approve: Callable[[], Awaitable[None]] | None = field(default=None, compare=False)


# A reader returns all current notices. A notice that it no longer returns has been withdrawn.
Reader = Callable[[], Awaitable[list[Notice]]]


class MetadataError(NodegraceError):
    def __init__(self, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


@dataclass(frozen=True)
class Answer:
    text: str
    etag: str


class Metadata:
    """A client that uses no proxy and follows no redirect, since the service is link-local."""

    def __init__(self, session: aiohttp.ClientSession, endpoint: str) -> None:
        self._session, self._endpoint = session, (endpoint or DEFAULT_ENDPOINT).rstrip("/")

    async def fetch(
        self,
        path: str,
        headers: Mapping[str, str],
        method: str = "GET",
        wait: float = TIMEOUT,
        body: object = None,
    ) -> Answer:
        url, limit = self._endpoint + path, aiohttp.ClientTimeout(total=wait, connect=TIMEOUT)
        try:
            async with self._session.request(
                method, url, headers=headers, json=body, timeout=limit, allow_redirects=False
            ) as response:
                if response.status != 200:
                    after = response.headers.get("Retry-After", "")
                    seconds = float(after) if after.isdecimal() else 0
                    raise MetadataError(f"HTTP {response.status}", response.status, seconds)
                data = b""
                async for chunk in response.content.iter_any():
                    if len(data := data + chunk) > _MAX_BYTES:
                        raise MetadataError("its answer is over 1 MiB")
                text = data.decode(errors="replace").strip()
                return Answer(text, response.headers.get("ETag", ""))
        except TimeoutError as error:
            raise MetadataError("it did not answer in time") from error
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise MetadataError(str(error)) from error


@contextlib.contextmanager
def parsing_errors() -> Iterator[None]:
    """Raise MetadataError for a malformed answer, so that it is not taken for a withdrawal."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise MetadataError(f"its answer cannot be understood: {error!r}") from error
