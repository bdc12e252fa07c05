"""MCP servers' tools, offered to agents."""

from legion_core.supervisor.feature import Feature


class McpTools(Feature):
    pass
