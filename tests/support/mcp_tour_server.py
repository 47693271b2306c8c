"""An MCP server on the official SDK that uses every feature a relay could lose.

Usage: mcp_tour_server.py [HOST PORT]. Without an address it serves on standard input and output.
"""

import sys
import warnings
from typing import Annotated

import anyio
import mcp_types as types
from mcp.server.mcpserver import Context, Elicit, Image, ListRoots, MCPServer, Resolve, Sample
from mcp.server.streamable_http import EventCallback, EventMessage, EventStore
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel, Field

warnings.simplefilter("ignore")
server = MCPServer("tour", instructions="Try everything.", log_level="CRITICAL")
cancellations: list[anyio.Event] = []


class Note(BaseModel):
    title: str
    likes: int


class Consent(BaseModel):
    agreed: bool


class Events(EventStore):
    """Keeps every event, so that a stream can be resumed."""

    def __init__(self) -> None:
        self.events: list[tuple[str, types.JSONRPCMessage | None]] = []

    async def store_event(self, stream_id: str, message: types.JSONRPCMessage | None) -> str:
        self.events.append((stream_id, message))
        return str(len(self.events) - 1)

    async def replay_events_after(self, last_event_id: str, send_callback: EventCallback) -> str:
        last = int(last_event_id)
        wanted = self.events[last][0]
        for number, (stream_id, message) in enumerate(self.events):
            if number > last and stream_id == wanted and message is not None:
                await send_callback(EventMessage(message, str(number)))
        return wanted


@server.tool(meta={"vendor/field": [1, 2]})
def note(title: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Title"})]) -> Note:
    """Has structured output, and an argument that HTTP repeats in a header."""
    return Note(title=title, likes=2**70)


@server.tool()
def picture() -> Image:
    return Image(data=bytes(range(256)) * 1000, format="png")


@server.tool()
def fail() -> str:
    raise ValueError("out of ink")


@server.tool()
def refuse() -> str:
    raise MCPError(code=4711, message="not today", data={"retry": False})


@server.tool()
async def work(ctx: Context) -> str:
    for step in (1, 2, 3):
        await ctx.report_progress(step, 3, f"step {step}")
    await ctx.warning("nearly done")
    return "worked"


@server.tool()
async def interrupt(ctx: Context) -> str:
    """Ends its stream early where the revision allows that, so the answer comes on a resumed one."""
    await ctx.close_sse_stream()
    return "resumed"


@server.tool()
async def change(ctx: Context) -> str:
    if ctx.protocol_version == "2026-07-28":
        await ctx.notify_tools_changed()
    else:
        await ctx.session.send_tool_list_changed()
    return "changed"


def ask_user() -> Elicit[Consent]:
    return Elicit("Publish?", Consent)


def ask_model() -> Sample:
    return Sample([types.SamplingMessage(role="user", content=types.TextContent(text="A title?"))], max_tokens=9)


def ask_roots() -> ListRoots:
    return ListRoots()


@server.tool()
def ask(
    sample: Annotated[types.CreateMessageResult, Resolve(ask_model)],
    roots: Annotated[types.ListRootsResult, Resolve(ask_roots)],
) -> str:
    """Asks with requests to the client or, since 2026-07-28, with `input_required`."""
    return f"{sample.model} {roots.roots[0].uri}"


@server.tool()
def confirm(consent: Annotated[Consent, Resolve(ask_user)]) -> str:
    return f"agreed: {consent.agreed}"


@server.tool()
async def hang(ctx: Context) -> str:
    cancelled = anyio.Event()
    cancellations.append(cancelled)
    try:
        await ctx.report_progress(1)
        await anyio.sleep_forever()
    finally:
        cancelled.set()
    return "never"


@server.tool()
async def await_cancellation() -> str:
    await cancellations[-1].wait()
    return "the tool was cancelled"


@server.resource("notes://latest")
def latest() -> str:
    return "最新"


@server.resource("notes://by-name/{name}")
def by_name(name: str) -> bytes:
    return name.encode()


@server.prompt(name="起草")
def draft(topic: str) -> str:
    return f"Write about {topic}."


if len(sys.argv) == 1:
    server.run()
else:
    server.run("streamable-http", host=sys.argv[1], port=int(sys.argv[2]), event_store=Events(), retry_interval=50)
