"""Requests approval for a refund, and receives the signed callback. Usage: python receiver.py"""

from http.server import BaseHTTPRequestHandler, HTTPServer

from sayso import BadSignature, Sayso

client = Sayso()
pending_args = {}  # The proposed args by approval id. A real program keeps these in its database.


class CallbackHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(min(int(self.headers.get("Content-Length", 0)), 4 << 20))
        try:
            callback = client.verify_callback(body, dict(self.headers))
        except BadSignature:
            return self.send_error(401)
        proposed_args = pending_args.pop(callback["id"], None)  # None for a duplicate delivery.
        if proposed_args and callback["decision"] in ("accept", "edit"):
            print("Refunded {amount} for {orderId}".format(**callback.get("editedArgs", proposed_args)), flush=True)
        self.send_response(204)
        return self.end_headers()


server = HTTPServer(("127.0.0.1", 0), CallbackHandler)
args = {"orderId": "OR-123", "amount": 100}
approval = client.request(
    "send_refund",
    args,
    editable_fields={"amount": {"type": "int", "min": 1, "max": 500}},
    origin={"runId": "OR-123", "resumeUrl": f"http://127.0.0.1:{server.server_port}/"},
)
pending_args[approval.id] = args
print(f"Decide at {approval.review_url}", flush=True)
while pending_args:
    server.handle_request()
