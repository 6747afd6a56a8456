"""The demo's driver: an HTTP server on the port that it was granted."""

import os
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer


class Hello(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"hello from allocation {os.environ['ALLOT_ALLOCATION']}\n".encode())


if __name__ == "__main__":
    TCPServer.allow_reuse_address = True
    TCPServer(("127.0.0.1", int(os.environ["ALLOT_RESOURCE_PORT"])), Hello).serve_forever()
