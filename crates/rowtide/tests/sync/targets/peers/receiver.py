"""A webhook's receiver, which checks signatures with the reference library of Standard Webhooks."""

import ssl
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from calls import serve
from standardwebhooks import Webhook, WebhookVerificationError

received = []
planned = []
rules = {}
released = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            events = Webhook(rules["secret"]).verify(body, dict(self.headers))["data"]
        except WebhookVerificationError:
            return self.answer({"status": 400})
        answer = planned.pop(0) if planned else {"status": judge(events)}
        if answer.get("held"):
            received.append({"status": 0, "events": []})
            released.wait()
        request = {
            "id": self.headers["webhook-id"],
            "time": time.time(),
            "path": self.path,
        }
        received.append(request | {"status": answer["status"], "events": events})
        if answer.get("late"):
            self.close_connection = True
            return self.rfile.read()
        return self.answer(answer)

    def answer(self, answer):
        self.send_response(answer["status"])
        if "retry_after" in answer:
            self.send_header("Retry-After", answer["retry_after"])
        if "retry_at" in answer:
            self.send_header(
                "Retry-After", formatdate(time.time() + answer["retry_at"], usegmt=True)
            )
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", 0)
        self.end_headers()

    def log_message(self, *_):
        pass


def judge(events):
    if len(events) > rules.get("most", len(events)):
        return 413
    is_poisoned = any(event.get("v") == "poison" for event in events)
    return rules.get("poison", 200) if is_poisoned else rules.get("status", 200)


def listen(certificate=None):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


serve(
    {
        "listen": listen,
        "plan": planned.extend,
        "rules": rules.update,
        "release": released.set,
        "requests": lambda: received,
    }
)
