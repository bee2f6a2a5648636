"""Describes a Pydantic AI tool to the gate, whichever toolset it comes from."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from pydantic_ai import ApprovalRequiredToolset, RunContext, ToolCallPart, ToolDefinition, ToolsetTool, WrapperToolset
from pydantic_ai.toolsets._definition_gate import gate_group_of

from sayso.client.members import get_members, get_pydantic_fields, get_schema_name
from sayso.client.parameters import Parameters, Values
from sayso.protocol.exact_json import dumps

# The validators of MCP tools and of `Tool.from_schema`, which check nothing and apply no defaults.
_PASSTHROUGH_VALIDATOR_TITLES = ("any", "dict[str,any]")


@dataclass(frozen=True)
class ToolDescription:
    tool: ToolsetTool[Any]
    validation_context: Any

    @classmethod
    def find(cls, ctx: RunContext[Any], part: ToolCallPart) -> Self:
        assert ctx.tool_manager is not None
        assert ctx.tool_manager.tools is not None
        return cls(ctx.tool_manager.tools[part.tool_name], ctx.validation_context)

    @property
    def definition(self) -> ToolDefinition:
        return self.tool.tool_def

    @property
    def namespace(self) -> str:
        toolset_id = self.definition.toolset_id or ""
        return "" if toolset_id.startswith("<") else toolset_id  # "<agent>" holds the agent's own tools.

    @property
    def parameters(self) -> Parameters:
        schema, validator = self.definition.parameters_json_schema, self.tool.args_validator
        if getattr(validator, "title", None) in _PASSTHROUGH_VALIDATOR_TITLES:
            return Parameters.from_schema(schema)
        return Parameters(
            schema, lambda args: self.get_values(validator.validate_json(dumps(args), context=self.validation_context))
        )

    @property
    def is_router(self) -> bool:
        """Whether the tool only forwards calls to an untrusted toolset. Each then passes the hooks by itself."""
        return gate_group_of(self.tool) is not None

    @property
    def has_approval_toolset(self) -> bool:
        for tool in self._iterate_sources():
            toolset = getattr(tool, "source_toolset", None)
            while isinstance(toolset, WrapperToolset):
                if isinstance(toolset, ApprovalRequiredToolset):
                    return True
                toolset = toolset.wrapped
        return False

    def parse_args(self, part: ToolCallPart) -> Any:
        """Return the model's args in the shape of the tool's JSON schema, or as they are if they are malformed."""
        try:
            args = json.loads(part.args or "{}") if isinstance(part.args, str) else part.args or {}
        except ValueError:
            return part.args
        name = self._flattened_parameter_name
        is_wrapped = name not in self.definition.parameters_json_schema.get("properties", {})
        return args[name] if name and is_wrapped and isinstance(args, dict) and list(args) == [name] else args

    def get_values(self, validated_args: dict[str, Any]) -> Values:
        """Return `validated_args` in the shape of the tool's JSON schema."""
        if (name := self._flattened_parameter_name) is None:
            return validated_args
        value = validated_args[name]
        aliases = {name: get_schema_name(name, field) for name, field in get_pydantic_fields(value).items()}
        return {aliases.get(name, name): member for name, member in (get_members(value) or {}).items()}

    @property
    def _flattened_parameter_name(self) -> str | None:
        """If a function's only parameter is a model, the tool's JSON schema is that model's."""
        *_, source_tool = self._iterate_sources()
        function_schema = getattr(getattr(source_tool, "call_func", None), "__self__", None)
        return getattr(function_schema, "single_arg_name", None)

    def _iterate_sources(self) -> Iterator[ToolsetTool[Any]]:
        """Each combined toolset wraps the tool once."""
        tool: ToolsetTool[Any] | None = self.tool
        while tool is not None:
            yield tool
            tool = getattr(tool, "source_tool", None)
