"""`sayso proxy`: an MCP server on stdio that relays to another one, and passes each tool call through the gate."""
