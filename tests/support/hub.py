"""A Hugging Face on loopback: listings in pages, large files behind a CDN on another origin, and faults to order."""

import hashlib
import json
import re
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

COMMIT = "c0ffee" * 6 + "c0ff"
LARGE_BYTES = 1000
PAGE_ENTRIES = 2


class LoopbackHub:
    def __init__(self):
        self.files = {}
        self.refusals = {}
        self.faults = deque()
        """Taken one by one by GETs of a large file: cut, flip, no-range, stall, expired or busy."""
        self.bytes_per_s = None
        self.requests = []
        self.sent_bytes = 0
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), self._handler(name)) for name in ("hub", "cdn")]
        self.endpoint, self.cdn = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def publish(self, name, source: Path, checksum=None):
        if checksum is None:
            size = source.stat().st_size
            with source.open("rb") as file:
                algorithm = "sha256" if size >= LARGE_BYTES else lambda: hashlib.sha1(b"blob %d\0" % size)
                checksum = hashlib.file_digest(file, algorithm).hexdigest()
        self.files[name] = (source, checksum)
        return name

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _handler(self, server_name):
        return type("Handler", (_Handler,), {"hub": self, "server_name": server_name})


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        address = urlsplit(self.path)
        path = unquote(address.path).lstrip("/")
        self.hub.requests.append((self.server_name, self.command, path, dict(self.headers)))
        with suppress(ConnectionError):
            if self.server_name == "cdn":
                self._send_large(self.hub.files[path][0])
            elif listing := re.fullmatch(r"api/models/([^/]+/[^/]+)/tree/.+", path):
                self._refuse(listing[1]) or self._list(listing[1], int(parse_qs(address.query).get("cursor", [0])[0]))
            else:
                repository, file = re.fullmatch(r"([^/]+/[^/]+)/resolve/(?:refs/pr/)?[^/]+/(.+)", path).groups()
                self._refuse(repository) or self._resolve(f"{repository}/{file}")

    do_HEAD = do_GET

    def _answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def _refuse(self, repository):
        is_known = any(name.startswith(f"{repository}/") for name in self.hub.files)
        refusal = self.hub.refusals.get(repository) or (None if is_known else (401, {"X-Error-Code": "RepoNotFound"}))
        if refusal:
            self._answer(*refusal)
        return refusal

    def _list(self, repository, cursor):
        entries = [
            {"type": "file", "path": name.removeprefix(f"{repository}/"), "size": source.stat().st_size}
            for name, (source, _) in self.hub.files.items()
            if name.startswith(f"{repository}/")
        ]
        stop = cursor + PAGE_ENTRIES
        following = f'<{self.hub.endpoint}/api/models/{repository}/tree/main?recursive=true&cursor={stop}>; rel="next"'
        self._answer(200, {"Link": following} if stop < len(entries) else {}, json.dumps(entries[cursor:stop]).encode())

    def _resolve(self, name):
        if name not in self.hub.files:
            return self._answer(404, {"X-Error-Code": "EntryNotFound"})
        source, checksum = self.hub.files[name]
        if source.stat().st_size < LARGE_BYTES:
            return self._answer(200, {"X-Repo-Commit": COMMIT, "ETag": f'"{checksum}"'}, source.read_bytes())
        linked = {"X-Linked-Etag": f'"{checksum}"', "X-Linked-Size": source.stat().st_size}
        return self._answer(302, {"X-Repo-Commit": COMMIT, "Location": f"{self.hub.cdn}/{quote(name)}", **linked})

    def _send_large(self, source):
        fault = self.hub.faults.popleft() if self.hub.faults else None
        if fault in ("expired", "busy"):
            return self._answer(*((403, {}) if fault == "expired" else (429, {"Retry-After": 1})))
        size = source.stat().st_size
        asked = None if fault == "no-range" else re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(asked[1]), int(asked[2] or size - 1) + 1) if asked else (0, size)
        headers = {"Content-Length": stop - start, "ETag": f'"{"0" * 64}"'}
        self._answer(
            *((206, headers | {"Content-Range": f"bytes {start}-{stop - 1}/{size}"}) if asked else (200, headers))
        )
        stop = (start + stop) // 2 if fault in ("cut", "stall") else stop
        with source.open("rb") as file:
            file.seek(start)
            while block := file.read(min(stop - file.tell(), 1 << 18)):
                self.wfile.write(bytes([block[0] ^ 1]) + block[1:] if fault == "flip" else block)
                self.hub.sent_bytes += len(block)
                if self.hub.bytes_per_s:
                    time.sleep(len(block) / self.hub.bytes_per_s)
        return self.rfile.read(1) if fault == "stall" else None
