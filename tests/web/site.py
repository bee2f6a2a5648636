"""An HTTP client and an HTML parser, for page tests that need no browser."""

from html.parser import HTMLParser

import httpx

from harness.instance import HTTP_CLIENT_OPTIONS, PASSWORD

AMOUNT = {"amount": {"type": "int", "min": 1, "max": 500, "label": "Refund amount"}}


def build_editable_envelope(args=None, fields=AMOUNT, **overrides):
    """Return envelope fields that allow edits. Without `args`, the action is the default refund of 100."""
    action = {} if args is None else {"action": {"name": "act", "args": args}}
    return action | {"allowedActions": {"edit": True, "respond": True}, "editableFields": fields} | overrides


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements = []
        self._texts = []
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    @property
    def text(self):
        return " ".join("".join(self._texts).split())

    def find_all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]

    def get_input(self, name):
        return next(attributes for attributes in self.find_all("input") if attributes.get("name") == name)

    @property
    def links(self):
        return [anchor["href"] for anchor in self.find_all("a") if "href" in anchor]


def parse_page(response, status=200):
    assert response.status_code == status, response.text
    return Document(response.text)


class Visitor(httpx.Client):
    def __init__(self, instance, **options):
        super().__init__(base_url=instance.url, **HTTP_CLIENT_OPTIONS, **options)

    def sign_in(self, email, password=PASSWORD, **query):
        return self.post("/login", params=query, data={"email": email, "password": password})

    def submit(self, path, fields=None):
        """POST `fields` to `path`, with the session's CSRF token."""
        token = parse_page(self.get("/inbox", params={"limit": 1})).get_input("csrf")["value"]
        return self.post(path, data={"csrf": token} | (fields or {}))

    def read_hidden_fields(self, path="/account"):
        """Return the tokens of one rendering of `path`. Posting them twice is a double click."""
        document = parse_page(self.get(path))
        return {name: document.get_input(name)["value"] for name in ("csrf", "submission")}

    def open_approval(self, approval_id):
        return parse_page(self.get(f"/inbox/{approval_id}"))
