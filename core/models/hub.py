"""Requests to Hugging Face, and a sentence for each way that it refuses."""

import os
import re
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from typing import ParamSpec, Self
from urllib.parse import quote

import httpx2
from huggingface_hub import get_token

from core import __version__
from core.errors import HubError
from core.jobs import T
from core.models.names import HubPath

TIMEOUT_S = 30
MAX_REDIRECTS = 8
MAX_LISTING_PAGES = 50
SHORT_RETRY_DELAYS_S = (0.2, 1, 2)
P = ParamSpec("P")


class TransientHubError(HubError):
    """Trying again may work."""

    retry_after_s: float | None = None


class UnreachableHubError(TransientHubError):
    """No connection was made. Worth waiting out in mid-download, and worth saying at once before one."""


def _retried(request: Callable[P, T]) -> Callable[P, T]:
    """For small requests, which block. A download has its own, longer patience."""

    @wraps(request)
    def retrying(*arguments: P.args, **options: P.kwargs) -> T:
        for delay_s in SHORT_RETRY_DELAYS_S:
            try:
                return request(*arguments, **options)
            except TransientHubError as error:
                if isinstance(error, UnreachableHubError) or (error.retry_after_s or 0) > TIMEOUT_S:
                    raise
                time.sleep(error.retry_after_s or delay_s)
        return request(*arguments, **options)

    return retrying


@dataclass(frozen=True)
class RemoteFile:
    path: HubPath
    """At the commit that was resolved, so that an upload cannot change it in mid-download."""
    size_bytes: int
    checksum: str
    """SHA-256 for a large file, git's SHA-1 for a small one."""


class Hub:
    def __init__(self) -> None:
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true"):
            raise HubError("HF_HUB_OFFLINE is set, so Ridgeline stays away from Hugging Face. Unset it to download.")
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        headers = {"User-Agent": f"ridgeline/{__version__}", "Accept-Encoding": "identity"}
        # The client drops the token when a redirect leaves the host.
        if token := get_token():
            headers["Authorization"] = f"Bearer {token}"
        self._client = httpx2.Client(headers=headers, timeout=TIMEOUT_S, follow_redirects=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.close()

    @_retried
    def list_files(self, path: HubPath) -> dict[str, int]:
        """Every file in a repository, with its size."""
        address = f"{self._endpoint}/api/models/{path.repository}/tree/{quote(path.revision, safe='')}?recursive=true"
        sizes: dict[str, int] = {}
        for _ in range(MAX_LISTING_PAGES):
            with self._connection():
                response = _checked(self._client.get(address), path)
            try:
                sizes |= {entry["path"]: int(entry["size"]) for entry in response.json() if entry["type"] == "file"}
            except (ValueError, TypeError, KeyError):
                raise self._not_the_hub() from None
            if "next" not in response.links:
                break
            # A mirror passes on the Hub's own address, where this token must not go.
            address = f"{address.partition('?')[0]}?{response.links['next']['url'].partition('?')[2]}"
        return sizes

    @_retried
    def resolve(self, path: HubPath) -> RemoteFile:
        commit = checksum = size = None
        with self._connection():
            request: httpx2.Request | None = self._client.build_request("HEAD", self._address(path))
            for _ in range(MAX_REDIRECTS):
                if request is None or (checksum and size):
                    break
                response = _checked(self._client.send(request, follow_redirects=False), path)
                headers, request = response.headers, response.next_request
                commit = commit or headers.get("X-Repo-Commit")
                # A CDN's own ETag is another hash. Only the Hub names the commit.
                is_the_hubs_file = request is None and "X-Repo-Commit" in headers
                checksum = (
                    checksum or headers.get("X-Linked-Etag") or (headers.get("ETag") if is_the_hubs_file else None)
                )
                size = headers.get("X-Linked-Size") or (None if request else headers.get("Content-Length"))
        digest = re.fullmatch(r'(?:W/)?"?([0-9a-f]{64}|[0-9a-f]{40})"?', checksum or "")
        if not (commit and digest and size and size.isdigit()):
            raise self._not_the_hub()
        return RemoteFile(replace(path, revision=commit), int(size), digest[1])

    @_retried
    def read(self, file: RemoteFile, offset: int, length: int) -> bytes:
        return b"".join(self.stream(file, offset, offset + length))

    def stream(self, file: RemoteFile, start: int, stop: int | None = None) -> Generator[bytes, None, None]:
        """The file's bytes from `start`, even from a server that ignores ranges."""
        stop = file.size_bytes if stop is None else stop
        headers = {"Range": f"bytes={start}-{stop - 1}"} if (start, stop) != (0, file.size_bytes) else {}
        with self._connection(), self._client.stream("GET", self._address(file.path), headers=headers) as response:
            _checked(response, file.path)
            answered = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
            position = int(answered[1]) if response.status_code == 206 and answered else 0
            if position > start:
                raise TransientHubError(f"The server sent the wrong part of {file.path.file}. Try again.")
            for chunk in response.iter_bytes():
                yield chunk[max(start - position, 0) : stop - position]
                position += len(chunk)
                if position >= stop:
                    return
        raise TransientHubError(f"The connection ended in the middle of {file.path.file}. Try again to resume.")

    def _address(self, path: HubPath) -> str:
        return f"{self._endpoint}/{path.repository}/resolve/{quote(path.revision, safe='')}/{quote(path.file)}"

    def _not_the_hub(self) -> HubError:
        return HubError(f"{self._endpoint} did not answer as Hugging Face does. Is a network sign-in page in the way?")

    @contextmanager
    def _connection(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
            raise HubError(f"HF_ENDPOINT must be an http or https address, not {self._endpoint!r}.") from None
        except httpx2.HTTPError as error:
            message = f"Hugging Face cannot be reached at {self._endpoint}. Check the connection and try again."
            is_unreachable = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise (UnreachableHubError if is_unreachable else TransientHubError)(message, repr(error)) from None


def _checked(response: httpx2.Response, path: HubPath) -> httpx2.Response:
    status, code = response.status_code, response.headers.get("X-Error-Code")
    if status < 400:
        return response
    details = f"HTTP {status} {code or ''} for {path}"
    if code == "GatedRepo":
        raise HubError(f"{path.repository} is gated. Accept its terms on Hugging Face, then set HF_TOKEN.", details)
    if code == "RepoNotFound" or status == 401:
        raise HubError(
            f"Hugging Face has no public repository {path.repository}. Check the name, or set HF_TOKEN.", details
        )
    if status == 404:
        raise HubError(f"Hugging Face has no {path}. It may have been renamed.", details)
    # A 403 after a redirect is a signed address that expired; asking again signs a new one.
    if status in (408, 429) or status >= 500 or (status == 403 and response.history):
        error = TransientHubError(f"Hugging Face is busy (HTTP {status}). Try again in a few minutes.", details)
        wait = re.search(
            r"^(\d+) |\bt=(\d+)", f"{response.headers.get('Retry-After', '')} {response.headers.get('RateLimit', '')}"
        )
        error.retry_after_s = float(wait[1] or wait[2]) if wait else None
        raise error
    raise HubError(f"Hugging Face refused {path.repository} (HTTP {status}). This network may block it.", details)
