"""TLS and SASL in front of a mock broker, which has neither."""

import base64
import contextlib
import hashlib
import hmac
import socket
import socketserver
import ssl
import struct
import threading

SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
UNSUPPORTED_VERSION, SASL_AUTHENTICATION_FAILED = 35, 58
SALT = b"salt for the tests"


def receive(connection):
    def exactly(size):
        data = b""
        while len(data) < size:
            piece = connection.recv(size - len(data))
            if not piece:
                raise ConnectionError
            data += piece
        return data

    return exactly(int.from_bytes(exactly(4), "big"))


def sized(data):
    return struct.pack(">i", len(data)) + data


def plain(message, user, password):
    yield b"" if message == f"\0{user}\0{password}".encode() else None


def scram(message, user, password, digest):
    first = message.decode().split(",", 2)[2]
    name, nonce = (part[2:] for part in first.split(","))
    challenge = f"r={nonce}more,s={base64.b64encode(SALT).decode()},i=4096"
    final, proof = (yield challenge.encode()).decode().split(",p=")
    transcript = f"{first},{challenge},{final}".encode()
    salted = hashlib.pbkdf2_hmac(digest, password.encode(), SALT, 4096)
    key = hmac.digest(salted, b"Client Key", digest)
    signature = hmac.digest(hashlib.new(digest, key).digest(), transcript, digest)
    expected = bytes(a ^ b for a, b in zip(key, signature, strict=True))
    own = hmac.digest(hmac.digest(salted, b"Server Key", digest), transcript, digest)
    is_right = name == user and base64.b64decode(proof) == expected
    yield b"v=" + base64.b64encode(own) if is_right else None


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            self.client = self.server.tls.wrap_socket(self.request, server_side=True)
            self.broker = socket.create_connection(("127.0.0.1", self.server.broker))
            if self.log_in():
                while True:
                    self.client.sendall(sized(self.forward(receive(self.client))))

    def forward(self, request):
        self.broker.sendall(sized(request))
        return receive(self.broker)

    def next_request(self):
        """Returns its kind and body. Answers those for the versions itself."""
        while True:
            request = receive(self.client)
            kind, version, self.number, name = struct.unpack_from(">hhih", request)
            if self.server.hang_ups[:1] == [kind]:
                self.server.hang_ups.pop(0)
                raise ConnectionError
            if kind != API_VERSIONS:
                return kind, request[10 + name :]
            if version > 0:
                self.answer(
                    struct.pack(">hihhh", UNSUPPORTED_VERSION, 1, API_VERSIONS, 0, 0)
                )
                continue
            versions = self.forward(request)[10:]
            versions += struct.pack(
                ">6h", SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0
            )
            self.answer(struct.pack(">hi", 0, len(versions) // 6) + versions)

    def answer(self, body):
        self.client.sendall(sized(struct.pack(">i", self.number) + body))

    def log_in(self):
        kind, body = self.next_request()
        if kind != SASL_HANDSHAKE:
            return False
        self.answer(struct.pack(">hi", 0, 1) + body)
        mechanism, first = body[2:].decode(), self.next_request()[1][4:]
        if mechanism == "PLAIN":
            reply = next(plain(first, *self.server.login))
        else:
            exchange = scram(first, *self.server.login, f"sha{mechanism[-3:]}")
            self.answer(struct.pack(">hh", 0, -1) + sized(next(exchange)))
            reply = exchange.send(self.next_request()[1][4:])
        code = SASL_AUTHENTICATION_FAILED if reply is None else 0
        self.answer(struct.pack(">hh", code, -1) + sized(reply or b""))
        return reply is not None


def start(broker_port, certificate, user, password, *hang_ups):
    """It first hangs up on one request of each kind in `hang_ups`."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.daemon_threads = True
    server.broker, server.login = broker_port, (user, password)
    server.hang_ups = list(hang_ups)
    server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.tls.load_cert_chain(certificate)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]
