"""The official Python client. Usage: client.py FOLDER"""

import asyncio
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters, types

SERVERS = Path(os.environ["PEERS"]) / "node_modules/@modelcontextprotocol"


def connect(folder, rules, server, answers):
    async def answer(_context, question):
        assert "write_file" in question.message
        return types.ElicitResult(action="accept", content={"decision": answers.pop(0)})

    args = ["mcp", "--name", "srv", *rules, "--", *map(str, server)]
    proxy = StdioServerParameters(command=os.environ["COUNTERSIGN"], args=args, env=dict(os.environ), cwd=folder)
    return Client(proxy, elicitation_callback=answer)


async def files(folder, server, is_stateless):
    folder.mkdir(parents=True)
    (folder / "notes.txt").write_text("alpha")
    answers = ["deny", "allow_once"]
    async with connect(folder, ["--allow=mcp__srv__read_*", "--deny=Edit(*.key)"], server, answers) as client:
        assert (client.protocol_version >= "2026-07-28") == is_stateless
        read = await client.call_tool("read_text_file", {"path": str(folder / "notes.txt")})
        assert read.content[0].text == "alpha"
        for name, is_written in (("id.key", False), ("refused.txt", False), ("approved.txt", True)):
            result = await client.call_tool("write_file", {"path": str(folder / name), "content": "x"})
            assert (folder / name).exists() == is_written != result.is_error, result
    assert not answers


async def everything(folder):
    steps = []

    async def progress(value, _total, _message):
        steps.append(value)

    server = ["node", SERVERS / "server-everything/dist/index.js"]
    async with connect(folder, ["--allow=mcp__srv"], server, []) as client:
        arguments = {"duration": 0.6, "steps": 3}
        await client.call_tool("trigger-long-running-operation", arguments, progress_callback=progress)
        assert steps[:2] == [1, 2]
        resource = (await client.list_resources()).resources[0]
        assert (await client.read_resource(resource.uri)).contents
        assert (await client.get_prompt("simple-prompt")).messages


async def main(root):
    await files(root / "handshake", ["node", SERVERS / "server-filesystem/dist/index.js", "."], False)
    await files(root / "stateless", [sys.executable, os.environ["STATELESS_SERVER"]], True)
    await everything(root)
    print("The Python client works.")


asyncio.run(main(Path(sys.argv[1])))
