"""Requests with a tool definition, as the proxy sends them."""

DEFINITION = {
    "name": "read_file",
    "description": "Read a file.",
    "inputSchema": {"type": "object", "properties": {"path": {"type": "string"}}},
    "annotations": {"readOnlyHint": True},
}


def build_tool_call(server="files", **changes):
    """Return the fields of a request. `changes` replace members of DEFINITION."""
    return {
        "action": {"name": "read_file", "args": {"path": "notes.txt"}},
        "toolDefinition": {"server": server, "definition": DEFINITION | changes},
    }
