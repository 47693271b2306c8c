"""A publishing server on the official MCP SDK, whose tools are shaped like those of xiaohongshu-mcp.

It serves standard input and output, or with --port Streamable HTTP at /mcp. Its state is in FOLDER:

behaviour.json  Read at each call. `account` is who is signed in, or null. `publish` is one of the keys of OUTCOMES.
                `seconds_before` and `seconds_after` are how long publishing takes before and after the post.
calls.jsonl     A line for each call of a tool, written before the tool runs.
posts.jsonl     A line for each post.
"""

import argparse
import json
from pathlib import Path
from typing import Annotated, Any

import anyio
import uvicorn
from mcp.server import runner
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import MCPServer
from mcp.server.stdio import stdio_server
from mcp.types import CallToolResult, TextContent
from pydantic import Field
from starlette.types import ASGIApp, Receive, Scope, Send

DEFAULT_BEHAVIOUR = {"account": "brand", "publish": "works", "seconds_before": 0, "seconds_after": 0}
# Whether a post is made, and the error that is returned.
OUTCOMES = {
    "works": (True, None),
    "lies": (False, None),
    "fails_before": (False, "发布失败: 图片上传失败"),
    "fails_after": (True, "发布失败: 已点击发布，但未确认成功"),
}

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--host")
parser.add_argument("--port", type=int)
parser.add_argument("--revision", help="speak only this revision, which is one of those with a handshake")
parser.add_argument("--tls", action="store_true", help="use cert.pem and key.pem in FOLDER")
options = parser.parse_args()
folder: Path = options.folder


def behaviour() -> dict[str, Any]:
    file = folder / "behaviour.json"
    chosen: dict[str, Any] = json.loads(file.read_text()) if file.exists() else {}
    return DEFAULT_BEHAVIOUR | chosen


def append(name: str, record: dict[str, Any]) -> None:
    with (folder / name).open("a") as file:
        file.write(json.dumps(record) + "\n")


def reply(text: str, is_error: bool = False) -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text=text)], is_error=is_error)


async def record_calls(ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
    if ctx.method == "tools/call" and ctx.params:
        call = {"tool": ctx.params["name"], "arguments": ctx.params.get("arguments"), "revision": ctx.protocol_version}
        append("calls.jsonl", call)
    return await call_next(ctx)


server = MCPServer("publisher", log_level="WARNING", middleware=[record_calls])


@server.tool()
def check_login_status() -> CallToolResult:
    """Says which account is signed in."""
    account = behaviour()["account"]
    return reply(f"✅ 已登录\n用户名: {account}" if account else "❌ 未登录")


@server.tool()
async def publish_content(title: str, content: str, images: list[str] | None = None) -> CallToolResult:
    """Publishes a note."""
    chosen = behaviour()
    if not chosen["account"]:
        return reply("发布失败: 未登录", is_error=True)

    posts, error = OUTCOMES[chosen["publish"]]
    # A browser that is publishing goes on when its client cancels the call or hangs up.
    with anyio.CancelScope(shield=True):
        await anyio.sleep(chosen["seconds_before"])
        if posts:
            append("posts.jsonl", {"account": chosen["account"], "title": title, "content": content, "images": images})
    await anyio.sleep(chosen["seconds_after"])
    return reply(error, is_error=True) if error else reply(f"内容发布成功: {title}")


@server.tool()
def get_my_profile() -> CallToolResult:
    """Lists the notes of the account that is signed in."""
    account = behaviour()["account"]
    if not account:
        return reply("获取我的主页失败: 未登录", is_error=True)

    file = folder / "posts.jsonl"
    posts = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
    feeds = [
        {"id": f"note{number}", "noteCard": {"displayTitle": post["title"]}}
        for number, post in enumerate(posts, 1)
        if post["account"] == account
    ]
    return reply(json.dumps({"userBasicInfo": {"nickname": account}, "feeds": feeds}, ensure_ascii=False))


@server.tool()
def search_feeds(
    keyword: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Keyword"})],
    limit: Annotated[int, Field(strict=True)],
) -> dict[str, Any]:
    """Finds nothing. Over HTTP, the newest revision wants the keyword in a header too."""
    return {"keyword": keyword, "limit": limit, "feeds": []}


async def serve_stdio_with_handshake() -> None:
    inner = server._lowlevel_server
    async with stdio_server() as (incoming, outgoing):
        await runner.serve_loop(inner, incoming, outgoing, lifespan_state={})


def with_handshake(app: ASGIApp) -> ASGIApp:
    """Hides the header by which the SDK knows a request that needs no handshake."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["headers"] = [pair for pair in scope["headers"] if pair[0] != b"mcp-protocol-version"]
        await app(scope, receive, send)

    return handle


def serve_http() -> None:
    app: ASGIApp = server.streamable_http_app(host=options.host)
    uvicorn.run(
        with_handshake(app) if options.revision else app,
        host=options.host,
        port=options.port,
        ssl_certfile=folder / "cert.pem" if options.tls else None,
        ssl_keyfile=folder / "key.pem" if options.tls else None,
    )


if options.revision:
    # The SDK has no setting for the revisions that it offers.
    vars(runner).update(HANDSHAKE_PROTOCOL_VERSIONS=(options.revision,), LATEST_HANDSHAKE_VERSION=options.revision)

if options.port:
    serve_http()
elif options.revision:
    anyio.run(serve_stdio_with_handshake)
else:
    server.run()
