"""What becomes of a Pi extension's dialogs and messages, by the role's `onBlocked`."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Literal

from legion_core.protocol.pi_messages import Json

Ask = Callable[[str, str, tuple[str, ...], str], Awaitable[str]]  # a title, a text, the choices and the default
Tell = Callable[[str, Literal["info", "warning"]], None]

APPROVAL = re.compile(r"(?i)(yes|ok|allow|approve|accept|proceed|continue)\b")
DISMISSED: Json = {"cancelled": True}


async def converse(request: Json, on_blocked: str, ask: Ask, tell: Tell) -> Json | None:
    method = request.get("method")
    title = str(request.get("title") or "")
    text = str(request.get("message") or "")
    if request["type"] == "extension_error":
        tell(f"the extension {request.get('extensionPath')} failed: {request.get('error')}", "warning")
    elif method == "notify":
        tell(text, "warning" if request.get("notifyType") in ("warning", "error") else "info")
    if method not in ("confirm", "select", "input", "editor"):
        return None
    choices = ("yes", "no") if method == "confirm" else tuple(map(str, request.get("options") or ()))
    if on_blocked == "forward":
        hint = text or str(request.get("prefill") or request.get("placeholder") or "")
        try:
            async with asyncio.timeout((request.get("timeout") or 0) / 1000 or None):
                answer = await ask(title, hint, choices, "no" if method == "confirm" else "")
        except TimeoutError:
            return DISMISSED
    else:
        answer = next(filter(APPROVAL.match, choices), "") if on_blocked == "auto-approve" else ""
        if not answer:
            tell(f"an extension asked {' '.join(filter(None, [title, text]))!r}, and was not answered.", "warning")
    if not answer:
        return DISMISSED
    return {"confirmed": answer == "yes"} if method == "confirm" else {"value": answer}
