"""A server on the official Python SDK, which speaks 2026-07-28. It writes notes into the folder that it runs in."""

from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("notes", log_level="WARNING")


@server.tool()
def write_file(path: str, content: str) -> str:
    Path(path).write_text(content)
    return "written"


@server.tool()
def read_text_file(path: str) -> str:
    return Path(path).read_text()


server.run()
