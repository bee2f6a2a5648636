"""A Slack stub, based on its documentation: the Web API's limits and errors, signed requests and Socket Mode."""

import asyncio
import hashlib
import hmac
import json
import math
import re
import threading
import time
from urllib.parse import urlencode

import httpx
from aiohttp import web

from harness.waiting import find_free_port, wait_until

SIGNING_SECRET = "a-signing-secret"


def _find_message_error(message):
    texts = [block["text"]["text"] for block in message.get("blocks", ()) if "text" in block]
    buttons = [button for block in message.get("blocks", ()) for button in block.get("elements", ())]
    if len(message.get("blocks", ())) > 50 or not all(0 < len(text.encode("utf-16-le")) <= 2 * 3000 for text in texts):
        return "invalid_blocks"
    # Not documented: users of Slack's SDKs report this error from about 12,000 characters in all blocks.
    if sum(map(len, texts)) > 12_000:
        return "msg_blocks_too_long"
    if len(message["text"]) > 4000:
        return "msg_too_long"
    if any(len(button.get("value", "")) > 2000 or len(button["text"]["text"]) > 75 for button in buttons):
        return "invalid_blocks"
    # Slack would read these as mentions and links. The stub rejects them, so that no test can miss one.
    return "unescaped_text" if re.search(r"[<>]|&(?!amp;|lt;|gt;)", " ".join([message["text"], *texts])) else None


class Slack:
    def __init__(self):
        self.port = find_free_port()
        self.messages, self.ephemeral, self.users, self.acknowledged = {}, [], {}, []
        self.limited_until, self.calls_while_limited = 0, 0
        self.installation = {"team_id": "T1", "is_enterprise_install": False}  # The response of auth.test.
        self.archived_channels = set()
        self.update_errors = {}  # The error of chat.update, by channel.
        self.rejected_text = None  # A message that contains it gets msg_blocks_too_long.
        self._socket, self._loop = None, asyncio.new_event_loop()
        self.settings = {
            "SAYSO_SLACK_API_URL": f"http://127.0.0.1:{self.port}/api/",
            "SAYSO_SLACK_BOT_TOKEN": "xoxb-test",
        }
        self.settings |= {"SAYSO_SLACK_APP_TOKEN": "xapp-test", "SAYSO_SLACK_SIGNING_SECRET": SIGNING_SECRET}

    def __enter__(self):
        app = web.Application()
        app.add_routes(
            [web.route("*", "/api/{method}", self._handle_api_request), web.get("/socket", self._handle_socket)]
        )
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        self._run_coroutine(self._runner.setup())
        self._run_coroutine(web.TCPSite(self._runner, "127.0.0.1", self.port).start())
        return self

    def __exit__(self, *_):
        self._run_coroutine(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(20)

    async def _handle_api_request(self, request):
        method = request.match_info["method"]
        token = "xapp-test" if method == "apps.connections.open" else "xoxb-test"
        if request.headers.get("Authorization") != f"Bearer {token}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if (remaining_seconds := self.limited_until - time.monotonic()) > 0:
            self.calls_while_limited += 1
            return web.json_response(
                {"ok": False, "error": "ratelimited"},
                status=429,
                headers={"Retry-After": str(math.ceil(remaining_seconds))},
            )
        is_json = request.content_type == "application/json"
        arguments = await request.json() if is_json else {**request.query, **await request.post()}
        response_body = self._call_method(method, arguments)
        return web.json_response({"ok": "error" not in response_body} | response_body)

    def _find_chat_error(self, method, message):
        channel = message["channel"]
        if channel == "gone":
            return "channel_not_found"
        if channel in self.archived_channels:
            return "is_inactive" if method == "chat.update" else "is_archived"
        if method == "chat.update" and channel in self.update_errors:
            return self.update_errors[channel]
        if self.rejected_text and self.rejected_text in json.dumps(message):
            return "msg_blocks_too_long"
        return _find_message_error(message)

    def _call_method(self, method, arguments):
        if method.startswith("chat.") and (error := self._find_chat_error(method, arguments)):
            return {"error": error}
        if method in ("chat.postMessage", "chat.update"):
            self.messages[ts := arguments.get("ts") or f"{time.time():.6f}"] = arguments
            return {"channel": arguments["channel"], "ts": ts}
        if method == "chat.postEphemeral":
            self.ephemeral.append(arguments)
        return {
            "chat.postEphemeral": {},
            "auth.test": self.installation,
            "users.info": {"user": self.users.get(arguments.get("user"))},
            "apps.connections.open": {"url": f"ws://127.0.0.1:{self.port}/socket"},
        }.get(method, {"error": "unknown_method"})

    async def _handle_socket(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"type": "hello"})
        self._socket = socket
        async for message in socket:
            self.acknowledged.append(message.json()["envelope_id"])
        return socket

    def find_cards(self, approval_id):
        return [message for message in list(self.messages.values()) if approval_id in json.dumps(message)]

    def wait_for_buttons(self, approval_id):
        """Wait for the approval's first card, and return its buttons by action id."""
        return {
            button["action_id"]: button
            for button in wait_until(lambda: self.find_cards(approval_id))[0]["blocks"][-1]["elements"]
        }

    def build_click_payload(self, button, email, **user):
        """Return the payload of a click on `button`. A field of `user` that is None is omitted from users.info."""
        user_id = f"U{len(self.users)}"
        user = {"team_id": "T1", "is_email_confirmed": True, "profile": {"email": email}} | user
        self.users[user_id] = {name: value for name, value in user.items() if value is not None}
        return {"type": "block_actions", "user": {"id": user_id}, "channel": {"id": "C1"}, "actions": [button]}

    def send_over_socket(self, payload):
        envelope_id = str(time.time())
        wait_until(lambda: self._socket is not None)
        self._run_coroutine(
            self._socket.send_json({"type": "interactive", "envelope_id": envelope_id, "payload": payload})
        )
        wait_until(lambda: envelope_id in self.acknowledged, 3)

    def send_over_http(self, url, payload, secret=SIGNING_SECRET, age=0):
        body, timestamp = urlencode({"payload": json.dumps(payload)}), str(int(time.time()) - age)
        signature = hmac.new(secret.encode(), f"v0:{timestamp}:{body}".encode(), hashlib.sha256).hexdigest()
        headers = {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": f"v0={signature}"}
        return httpx.post(f"{url}/api/slack", content=body, headers=headers, timeout=3).status_code
