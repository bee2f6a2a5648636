"""Describes each coding agent's hook events and tools."""

# An agent runs the call when its hook times out, so its timeout exceeds the hook's own by this much.
TIMEOUT_MARGIN_SECONDS = 30


class Agent:
    """Not a dataclass, because importing that module would slow down every tool call."""

    name: str
    before_event: str
    after_events: tuple[str, ...]
    matcher = ".*"  # For every event. The hook itself skips tools, so that an unknown tool is always sent.
    timeout_units_per_second = 1
    has_call_ids = True
    # Not sent by default: they only read local state, keep the agent's notes, or ask its user.
    read_only_tools: frozenset[str]
    shell_tools: frozenset[str]
    editable_args: dict[str, str]  # By tool name.
    whole_file_tool: str | None = None

    @property
    def events(self) -> tuple[str, ...]:
        return (self.before_event, *self.after_events)

    def compute_timeout(self, timeout_seconds: float) -> int:
        """Return the `timeout` for the agent's settings, in its unit, for a hook that waits `timeout_seconds`."""
        return round(timeout_seconds + TIMEOUT_MARGIN_SECONDS) * self.timeout_units_per_second

    def build_denial(self, reason: str) -> dict[str, object]:
        return self._build_output(permissionDecision="deny", permissionDecisionReason=reason)

    def build_acceptance(self) -> dict[str, object]:
        return {}

    def build_edit(self, tool_input: dict[str, object], notice: str) -> dict[str, object]:
        return self._build_output(permissionDecision="allow", updatedInput=tool_input, additionalContext=notice)

    def build_after_output(self, edit_notice: str | None) -> dict[str, object]:
        return {}

    def _build_output(self, **fields: object) -> dict[str, object]:
        return {"hookSpecificOutput": {"hookEventName": self.before_event, **fields}}


class ClaudeCode(Agent):
    name = "claude-code"
    before_event = "PreToolUse"
    after_events = ("PostToolUse", "PostToolUseFailure")
    read_only_tools = frozenset(
        {"Read", "Glob", "Grep", "ToolSearch", "ListMcpResourcesTool", "TaskOutput"}
        | {"TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate"}
        | {"AskUserQuestion", "EnterPlanMode", "ExitPlanMode"}
    )
    shell_tools = frozenset({"Bash", "PowerShell", "Monitor"})
    editable_args = dict.fromkeys(shell_tools, "command") | {
        "Edit": "new_string",
        "Write": "content",
        "NotebookEdit": "new_source",
    }
    whole_file_tool = "Write"

    def build_acceptance(self) -> dict[str, object]:
        """`allow` skips the local prompt. Claude Code still applies its deny and ask rules."""
        return self._build_output(permissionDecision="allow", permissionDecisionReason="Approved in Sayso.")


class Codex(Agent):
    """It treats `allow` without `updatedInput` as a hook error, so an acceptance has no output."""

    name = "codex"
    before_event = "PreToolUse"
    after_events = ("PostToolUse",)
    read_only_tools = frozenset(
        {"view_image", "tool_search", "list_mcp_resources", "list_mcp_resource_templates"}
        | {"update_plan", "request_user_input"}
    )
    shell_tools = frozenset({"Bash"})
    editable_args = dict.fromkeys(("Bash", "apply_patch"), "command")


class Gemini(Agent):
    name = "gemini"
    before_event = "BeforeTool"
    after_events = ("AfterTool",)
    timeout_units_per_second = 1000
    has_call_ids = False
    read_only_tools = frozenset(
        {"read_file", "read_many_files", "list_directory", "glob", "grep_search", "get_internal_docs"}
        | {"list_mcp_resources", "write_todos", "update_topic", "complete_task"}
        | {"ask_user", "enter_plan_mode", "exit_plan_mode"}
    )
    shell_tools = frozenset({"run_shell_command"})
    editable_args = dict.fromkeys(shell_tools, "command") | {"replace": "new_string", "write_file": "content"}
    whole_file_tool = "write_file"

    def build_denial(self, reason: str) -> dict[str, object]:
        return {"decision": "deny", "reason": reason}

    def build_edit(self, tool_input: dict[str, object], notice: str) -> dict[str, object]:
        return self._build_output(tool_input=tool_input)

    def build_after_output(self, edit_notice: str | None) -> dict[str, object]:
        """Gemini CLI passes context to the model only from the event after the call."""
        if not edit_notice:
            return {}
        return {"hookSpecificOutput": {"hookEventName": "AfterTool", "additionalContext": edit_notice}}


AGENTS: dict[str, Agent] = {agent.name: agent for agent in (ClaudeCode(), Codex(), Gemini())}
