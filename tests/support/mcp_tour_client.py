"""Tours mcp_tour_server.py with the official client, and prints all that it saw as JSON.

Usage: mcp_tour_client.py REVISIONS TARGETS. Both are JSON lists; a target is a URL or a command's words.
The output has, for each revision, one tour for each target.
"""

import json
import os
import sys
import warnings
from collections.abc import Awaitable
from typing import Any

import anyio
import mcp.client.session
import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

NEWEST = "2026-07-28"
warnings.simplefilter("ignore")


def dump(model: BaseModel) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def outcome(request: Awaitable[BaseModel]) -> Any:
    try:
        return dump(await request)
    except MCPError as error:
        return dump(error.error)


class Tour:
    def __init__(self) -> None:
        self.seen: dict[str, Any] = {"progress": [], "logs": [], "asked": []}
        self.tools_changed = anyio.Event()

    async def on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.seen["progress"].append([progress, total, message])

    async def on_log(self, params: types.LoggingMessageNotificationParams) -> None:
        self.seen["logs"].append(dump(params))

    async def on_message(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools_changed.set()

    async def on_sampling(self, _context: Any, params: types.CreateMessageRequestParams) -> types.CreateMessageResult:
        self.seen["asked"].append(f"sampling {dump(params.messages[0])['content']['text']}")
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="Tea"), model="scripted")

    async def on_elicitation(self, _context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        self.seen["asked"].append(f"elicitation {params.message}")
        return types.ElicitResult(action="accept", content={"agreed": True})

    async def on_roots(self, _context: Any) -> types.ListRootsResult:
        self.seen["asked"].append("roots")
        return types.ListRootsResult(roots=[types.Root(uri="file:///drafts")])

    async def run(self, target: str | list[str], revision: str) -> dict[str, Any]:
        if revision != NEWEST:
            # The client has no option for the revision that its handshake offers.
            mcp.client.session.LATEST_HANDSHAKE_VERSION = revision
        is_url = isinstance(target, str)
        async with Client(
            target if is_url else StdioServerParameters(command=target[0], args=target[1:], env=dict(os.environ)),
            mode="auto" if revision == NEWEST else "legacy",
            log_level="debug",
            logging_callback=self.on_log,
            message_handler=self.on_message,
            sampling_callback=self.on_sampling,
            elicitation_callback=self.on_elicitation,
            list_roots_callback=self.on_roots,
        ) as client:
            await self.read(client)
            await self.call(client)
            await self.cancel(client)
            await self.hear_of_change(client)
        self.seen["asked"].sort()
        return self.seen

    async def read(self, client: Client) -> None:
        self.seen["revision"] = client.protocol_version
        self.seen["server"] = [dump(client.server_capabilities), client.instructions]
        self.seen["tools"] = await outcome(client.list_tools())
        self.seen["resources"] = await outcome(client.list_resources())
        self.seen["templates"] = await outcome(client.list_resource_templates())
        self.seen["prompts"] = await outcome(client.list_prompts())
        for uri in ("notes://latest", "notes://by-name/tea", "notes://missing"):
            self.seen[uri] = await outcome(client.read_resource(uri))
        for name in ("起草", "missing"):
            self.seen[f"prompt {name}"] = await outcome(client.get_prompt(name, {"topic": "tea"}))

    async def call(self, client: Client) -> None:
        self.seen["note"] = await outcome(client.call_tool("note", {"title": " 早茶\n"}))
        for name in ("picture", "fail", "refuse", "missing", "interrupt", "ask", "confirm"):
            self.seen[name] = await outcome(client.call_tool(name))
        self.seen["work"] = await outcome(client.call_tool("work", progress_callback=self.on_progress))

    async def cancel(self, client: Client) -> None:
        with anyio.CancelScope() as scope:

            async def give_up(progress: float, total: float | None, message: str | None) -> None:
                scope.cancel()

            await client.call_tool("hang", progress_callback=give_up)
        self.seen["cancellation"] = await outcome(client.call_tool("await_cancellation"))

    async def hear_of_change(self, client: Client) -> None:
        if client.protocol_version == NEWEST:
            async with client.listen(tools_list_changed=True) as subscription:
                await client.call_tool("change")
                await anext(aiter(subscription))
        else:
            await client.call_tool("change")
            await self.tools_changed.wait()
        self.seen["heard of change"] = True


async def main() -> None:
    revisions, targets = map(json.loads, sys.argv[1:])
    with anyio.fail_after(180):
        tours = [[await Tour().run(target, revision) for target in targets] for revision in revisions]
    print(json.dumps(tours))


anyio.run(main)
