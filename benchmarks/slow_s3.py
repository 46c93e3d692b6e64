"""An S3 on loopback that delays every request as a real one does, and keeps a log of them.

Against an object store, a program's time depends on how many requests it makes one after another. An emulator such as
moto hides that: it answers at once, but spends milliseconds of CPU on each request. This server waits instead, and
keeps its objects in memory. It knows only the calls that nightfuse and its peers make, and checks no signature.

`running_s3` starts the server as a process of its own. The tests use it too, to count requests.
"""

import asyncio
import io
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from hashlib import md5
from html import escape, unescape
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, NamedTuple
from urllib.parse import parse_qsl, unquote
from uuid import uuid4

BUCKET = "bench"
# Under this prefix the server ignores conditional writes, as some imitations of S3 do.
UNCONDITIONAL_PREFIX = "unconditional/"
# This is a typical time to the first byte, for a request to Amazon's S3 from within its region.
TYPICAL_DELAY_SECONDS = 0.025
_KEYS_PER_PAGE = 1000


class LoggedRequest(NamedTuple):
    """One request, and when it arrived and was answered. `target` is its path and query."""

    start: float
    end: float
    method: str
    target: str


@dataclass(frozen=True)
class SlowS3:
    """A running server.

    Attributes:
        environment: The variables that lead a client to the server, with dummy credentials.
        log: The server's log, open for reading.
    """

    environment: dict[str, str]
    log: IO[str]

    def take_requests(self) -> list[LoggedRequest]:
        """Return the requests that have been answered since the last call, in the order of their arrival."""
        rows = [line.split() for line in self.log.readlines()]
        return sorted(LoggedRequest(float(start), float(end), method, target) for start, end, method, target in rows)


def count_round_trips(requests: list[LoggedRequest]) -> int:
    """Return the largest number of these requests that followed each other without overlapping."""
    count = 0
    last_end = 0.0
    for request in sorted(requests, key=lambda request: request.end):
        if request.start >= last_end:
            count += 1
            last_end = request.end
    return count


@contextmanager
def running_s3(folder: Path, delay_seconds: float = TYPICAL_DELAY_SECONDS) -> Iterator[SlowS3]:
    """Run a server whose `BUCKET` starts as a copy of a folder's files. The folder itself is never changed."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener, NamedTemporaryFile("r") as log:
        environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.getsockname()[1]}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        command = [sys.executable, __file__, str(folder), str(delay_seconds), str(listener.fileno()), log.name]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout and server.stdout.readline(), "The S3 server did not start."
                yield SlowS3(environment, log)
            finally:
                server.terminate()


# The server's process


class _Response(NamedTuple):
    status: int = 200
    headers: dict[str, object] = {}
    body: bytes = b""


@dataclass
class _Object:
    content: bytes
    modified_at: float = field(default_factory=time.time)

    def __post_init__(self) -> None:
        self.etag = f'"{md5(self.content).hexdigest()}"'


def _build_xml(root: str, content: str, status: int = 200) -> _Response:
    return _Response(status, body=f'<?xml version="1.0" encoding="UTF-8"?><{root}>{content}</{root}>'.encode())


def _build_error(status: int, code: str) -> _Response:
    return _build_xml("Error", f"<Code>{code}</Code><Message>{code}</Message>", status)


class _Bucket:
    """The objects, and S3's calls on them."""

    def __init__(self, folder: Path) -> None:
        paths = [path for path in folder.rglob("*") if path.is_file()]
        self._objects = {
            str(path.relative_to(folder)): _Object(path.read_bytes(), path.stat().st_mtime) for path in paths
        }
        self._parts_by_upload: dict[str, dict[int, bytes]] = {}

    def answer(self, method: str, target: str, headers: dict[str, str], body: bytes) -> _Response:
        path, _, query_text = target.partition("?")
        key = unquote(path).removeprefix(f"/{BUCKET}").removeprefix("/")
        query = dict(parse_qsl(query_text, keep_blank_values=True))
        if "delete" in query:
            return self._delete_several(body)
        if not key:
            return self._list(query) if method == "GET" else _Response()
        if "uploads" in query or "uploadId" in query:
            return self._upload_in_parts(method, key, query, body)
        if method == "PUT":
            is_conditional = headers.get("if-none-match") == "*" and not key.startswith(UNCONDITIONAL_PREFIX)
            if is_conditional and key in self._objects:
                return _build_error(412, "PreconditionFailed")
            self._objects[key] = _Object(body)
            return _Response(headers={"ETag": self._objects[key].etag})
        if method == "DELETE":
            self._objects.pop(key, None)
            return _Response(204)
        return self._read(key, headers.get("range"))

    def _read(self, key: str, byte_range: str | None) -> _Response:
        found = self._objects.get(key)
        if found is None:
            return _build_error(404, "NoSuchKey")
        headers: dict[str, object] = {"ETag": found.etag, "Last-Modified": formatdate(found.modified_at, usegmt=True)}
        if byte_range is None:
            return _Response(200, headers, found.content)
        size = len(found.content)
        first, last = byte_range.removeprefix("bytes=").split("-")
        start = int(first) if first else max(size - int(last), 0)
        stop = min(int(last) + 1, size) if first and last else size
        if start >= size:
            return _build_error(416, "InvalidRange")
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        return _Response(206, headers, found.content[start:stop])

    def _list(self, query: dict[str, str]) -> _Response:
        prefix = query.get("prefix", "")
        after = bytes.fromhex(query.get("continuation-token", "")).decode() or query.get("start-after", "")
        names = {key for key in self._objects if key.startswith(prefix)}
        folders = set()
        if query.get("delimiter"):
            nested = {name for name in names if "/" in name[len(prefix) :]}
            folders = {name[: name.index("/", len(prefix)) + 1] for name in nested}
            names = names - nested | folders
        remaining = sorted(name for name in names if name > after)
        page = remaining[: min(int(query.get("max-keys", _KEYS_PER_PAGE)), _KEYS_PER_PAGE)]

        is_truncated = len(page) < len(remaining)
        elements = [f"<IsTruncated>{str(is_truncated).lower()}</IsTruncated><KeyCount>{len(page)}</KeyCount>"]
        if is_truncated:
            elements.append(f"<NextContinuationToken>{page[-1].encode().hex()}</NextContinuationToken>")
        elements += [self._describe(name) for name in page if name not in folders]
        elements += [
            f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>" for name in page if name in folders
        ]
        return _build_xml("ListBucketResult", "".join(elements))

    def _describe(self, key: str) -> str:
        found = self._objects[key]
        modified_at = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(found.modified_at))
        return (
            f"<Contents><Key>{escape(key)}</Key><Size>{len(found.content)}</Size>"
            f"<LastModified>{modified_at}</LastModified><ETag>{found.etag}</ETag></Contents>"
        )

    def _delete_several(self, body: bytes) -> _Response:
        keys = re.findall("<Key>(.*?)</Key>", body.decode())
        for key in keys:
            self._objects.pop(unescape(key), None)
        return _build_xml("DeleteResult", "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys))

    def _upload_in_parts(self, method: str, key: str, query: dict[str, str], body: bytes) -> _Response:
        if "uploads" in query:
            upload_id = uuid4().hex
            self._parts_by_upload[upload_id] = {}
            return _build_xml("InitiateMultipartUploadResult", f"<UploadId>{upload_id}</UploadId>")
        if method == "PUT":
            self._parts_by_upload[query["uploadId"]][int(query["partNumber"])] = body
            return _Response(headers={"ETag": '"part"'})
        parts = self._parts_by_upload.pop(query["uploadId"])
        if method == "DELETE":
            return _Response(204)
        self._objects[key] = _Object(b"".join(parts[number] for number in sorted(parts)))
        return _build_xml("CompleteMultipartUploadResult", f"<ETag>{self._objects[key].etag}</ETag>")


async def _read_body(reader: asyncio.StreamReader, headers: dict[str, str]) -> bytes:
    """Read a request's body. Amazon's SDK wraps its own chunks, which end in a checksum, in those of HTTP."""
    if "chunked" in headers.get("transfer-encoding", ""):
        body = _join_chunks(await _read_chunked(reader))
    else:
        body = await reader.readexactly(int(headers.get("content-length", 0)))
    return _join_chunks(body) if "aws-chunked" in headers.get("content-encoding", "") else body


async def _read_chunked(reader: asyncio.StreamReader) -> bytes:
    """Read up to the end of a chunked body, whose last chunk is empty, and return it with its framing."""
    pieces = []
    size = None
    while size != 0:
        line = await reader.readline()
        size = int(line, 16)
        pieces += [line, await reader.readexactly(size + len(b"\r\n"))]
    return b"".join(pieces)


def _join_chunks(framed: bytes) -> bytes:
    stream = io.BytesIO(framed)
    chunks = []
    while size := int(stream.readline().partition(b";")[0], 16):
        chunks.append(stream.read(size))
        stream.readline()
    return b"".join(chunks)


async def _serve(bucket: _Bucket, delay_seconds: float, listener: socket.socket, log: IO[str]) -> None:
    async def answer_next_request(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        request_line, *header_lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        started_at = time.monotonic()
        method, target, _ = request_line.split()
        headers = {}
        for line in header_lines:
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        if "expect" in headers:
            writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await _read_body(reader, headers)

        await asyncio.sleep(delay_seconds)
        response = bucket.answer(method, target, headers, body)
        print(started_at, time.monotonic(), method, target, file=log, flush=True)
        lines = [f"HTTP/1.1 {response.status} -", f"Content-Length: {len(response.body)}"]
        lines += [f"{name}: {value}" for name, value in response.headers.items()]
        head = "\r\n".join([*lines, "", ""]).encode()
        writer.write(head if method == "HEAD" else head + response.body)
        await writer.drain()

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(asyncio.IncompleteReadError, ConnectionError):  # The client has hung up.
            while True:
                await answer_next_request(reader, writer)
        writer.close()

    server = await asyncio.start_server(handle_connection, sock=listener, backlog=1024)
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    folder_argument, delay_argument, listener_argument, log_argument = sys.argv[1:]
    with open(log_argument, "a") as log_file:
        listening_socket = socket.socket(fileno=int(listener_argument))
        asyncio.run(_serve(_Bucket(Path(folder_argument)), float(delay_argument), listening_socket, log_file))
