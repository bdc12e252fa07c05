"""What clients know of permissions: the mode, and the rules."""

from typing import Literal, get_args

from msgspec import Struct

Mode = Literal["auto", "ask", "plan"]
MODES: tuple[Mode, ...] = get_args(Mode)
MODE_MEANINGS: dict[Mode, str] = {
    "auto": "agents work in the project unasked, and you can undo it",
    "ask": "each change and command is shown first",
    "plan": "nothing changes until you approve a plan",
}

Effect = Literal["deny", "ask", "allow"]
EFFECTS: tuple[Effect, ...] = get_args(Effect)  # the strongest first


class Shown(Struct, frozen=True):
    """An agent's own words, which a question sets apart from Legion's."""

    kind: Literal["command", "patch", "plan", "text"]
    text: str
    path: str = ""  # of a patch's file
