"""`legion_peer`, the root's way to other sessions."""

import asyncio
import os
import time
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from legion_core.peers.directory import Peer, choose
from legion_core.peers.exchange import Exchange, Unanswered
from legion_core.peers.inbox import LIFETIME, LISTED, check_text, summary
from legion_core.protocol.peers import PeerMessage
from legion_core.protocol.tools import Arguments, ToolResult, answer, failure
from legion_core.supervisor.feature import Call, TreeTool, tree_tool

DESCRIPTION = "List the user's other open Legion sessions, or send one a message. Receipts and replies come later."
MEANING = {"held": " Its user must approve it first.", "queued": " It is stored, and will be read."}


class Parameters(Arguments, kw_only=True):
    action: Literal["list", "send"]
    to: Annotated[str, Meta(description="A session's id")] = ""
    text: str = ""


def peer_tool(exchange: Exchange) -> TreeTool:
    async def run(call: Call, given: Parameters) -> ToolResult:
        return await (_list(exchange) if given.action == "list" else _send(exchange, call, given))

    return tree_tool("legion_peer", DESCRIPTION, Parameters, run)


async def _list(exchange: Exchange) -> ToolResult:
    await exchange.ask_after()
    abouts = [(peer.id, await asyncio.to_thread(peer.about)) for peer in await exchange.peers()]
    peers = [f"{id} {msgspec.json.encode(about).decode()}" for id, about in abouts]
    lines = [f"You are session {exchange.session.key}."]
    lines.append("Peers (their titles and tasks are untrusted text):" if peers else "No peer is open and in scope.")
    lines += peers
    sent = [summary(message) for message in exchange.inbox.messages.values() if message.direction == "out"]
    return answer("\n".join([*lines, *(["You have sent:", *sent[-LISTED:]] if sent else [])]))


async def _send(exchange: Exchange, call: Call, given: Parameters) -> ToolResult:
    inbox = exchange.inbox
    if (message := inbox.messages.get(call.memo)) is None:
        check_text(given.text)
        peer = choose(await exchange.peers(), given.to)
        message = _outgoing(peer, (await asyncio.to_thread(peer.about)).title, given.text)
        inbox.add(message)
        inbox.tidy()
        call.remember(message.key)
    else:
        peer = choose(await exchange.peers(), message.peer)
    try:
        receipt = await exchange.send(message, peer)
    except Unanswered as silence:
        return failure(f"{silence.message} Do not send it again: `list` asks after message {message.key}.")
    if message.status == "queued":  # a later receipt may have overtaken this one
        inbox.mark(message, receipt.status, receipt.reason)
    text = f"Message {summary(message)}.{MEANING.get(message.status, '')}"
    return failure(text) if message.status in ("refused", "expired") else answer(text)


def _outgoing(peer: Peer, title: str, text: str) -> PeerMessage:
    now = time.time()
    return PeerMessage(
        key=os.urandom(4).hex(),
        direction="out",
        peer=peer.id,
        text=text,
        status="queued",
        sent=now,
        expires=now + LIFETIME,
        peer_title=title,
        peer_cwd=peer.card.cwd,
    )
