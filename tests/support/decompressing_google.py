"""A server that serves every name as one Google object saved with `Content-Encoding: gzip`.

The emulator does not decompress such objects as Google does. Run this file with a port as its argument.
"""

import gzip
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

ROWS = 5000
TEXT = "query_id,doc_id,score\n" + "".join(f"q{number},d{number},1.5\n" for number in range(ROWS))
STORED = gzip.compress(TEXT.encode())


class DecompressingGoogle(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        self.send_response(200)
        if "alt=media" in address.query:
            body = TEXT.encode()  # Google ignores a range in the request for such an object.
            self.send_header("x-guploader-response-body-transformations", "gunzipped")
            self.send_header("x-goog-stored-content-encoding", "gzip")
            self.send_header("x-goog-stored-content-length", str(len(STORED)))
        else:
            metadata = {"bucket": "team", "name": address.path.rpartition("/")[2], "generation": "1"}
            metadata |= {"size": str(len(STORED)), "contentEncoding": "gzip", "updated": "2026-01-02T00:00:00Z"}
            body = json.dumps(metadata).encode()
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), DecompressingGoogle).serve_forever()
