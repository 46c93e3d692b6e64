"""An S3 emulator on loopback that serves a bucket only to requests that are signed with that bucket's secret."""

import hashlib
import hmac
import json
import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from secrets import token_hex
from threading import Thread
from urllib.parse import parse_qsl, quote

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from benchmarks.postgres import free_port

_AUTHORIZATION = re.compile(r"Credential=[^/]+/(?P<scope>[^,]+), ?SignedHeaders=(?P<headers>[^,]+), ?Signature=(\w+)")


@dataclass
class GuardedS3:
    """The server. `secrets` has the secret for each bucket, or for a folder such as `bucket/folder`."""

    url: str
    secrets: dict[str, str] = field(default_factory=dict)

    def create(self, name):
        """Create a bucket or a folder with a new secret, or replace its secret, and return the connection as JSON."""
        self.secrets[name] = f"s3cret/{token_hex(12)}"
        self.secrets.setdefault(bucket := name.partition("/")[0], token_hex())
        self.client(bucket).create_bucket(Bucket=bucket)
        extra = {"endpoint_url": self.url, "region_name": "us-east-1"}
        return json.dumps({"conn_type": "aws", "login": "dummy", "password": self.secrets[name], "extra": extra})

    def client(self, name):
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": self.secrets[name]}
        return boto3.client("s3", "us-east-1", endpoint_url=self.url, **keys)

    def read_all(self, bucket):
        client = self.client(bucket)
        keys = [entry["Key"] for entry in client.list_objects_v2(Bucket=bucket)["Contents"]]
        return {key: client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    def accepts(self, request):
        """Check the signature ourselves, because moto's own check knows nothing of buckets' secrets."""
        signed = _AUTHORIZATION.search(request.headers.get("Authorization", ""))
        if not signed or request.headers.get("X-Amz-Security-Token"):
            return False
        query = sorted(parse_qsl(request.query_string.decode(), keep_blank_values=True))
        canonical = [
            request.method,
            quote(request.path),
            "&".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in query),
            "".join(f"{name}:{request.headers[name]}\n" for name in signed["headers"].split(";")),
            signed["headers"],
            request.headers["X-Amz-Content-SHA256"],
        ]
        digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        text = "\n".join(["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], signed["scope"], digest])
        target = f"{request.path.strip('/')}/{request.args.get('prefix', '')}"
        # As with a policy for one folder, the folders above it may be touched, but not those beside it.
        names = [name for name in self.secrets if target.startswith(f"{name}/") or name.startswith(target)]
        return any(_sign(self.secrets[name], signed["scope"], text) == signed[3] for name in names)


def _sign(secret, scope, text):
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


class _QuietHandler(WSGIRequestHandler):
    def log(self, *_):
        pass


@contextmanager
def running():
    s3 = GuardedS3(f"http://127.0.0.1:{(port := free_port())}")
    moto = DomainDispatcherApplication(create_backend_app)
    refusal = Response("<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>", 403)

    def serve(environ, start_response):
        return (moto if s3.accepts(Request(environ)) else refusal)(environ, start_response)

    server = make_server("127.0.0.1", port, serve, threaded=True, request_handler=_QuietHandler)
    Thread(target=server.serve_forever, args=(0.02,)).start()
    try:
        yield s3
    finally:
        server.shutdown()
        server.server_close()
