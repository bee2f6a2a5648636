"""Gates the tool calls of Claude Code, Codex and Gemini CLI through their hooks."""
