"""Which screen a slash command or a key opens. A line that has no screen here goes to the engine."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from legion_tui.app import LegionApp

Route = Callable[..., object]  # called with the app, and with the argument if its command ends in ` *`


def screen(path: str, *fixed: Any) -> Route:
    """Opens `module.Class` of `legion_tui.screens`, which is imported on first use."""

    def open_it(app: "LegionApp", *argument: str) -> None:
        module, name = path.split(".")
        kind = getattr(import_module(f"legion_tui.screens.{module}"), name)
        if not any(type(shown) is kind for shown in app.screen_stack):
            app.push_screen(kind(*fixed, *argument))

    return open_it


# A whole line, or `/name *` for that command with any argument, or a key.
ROUTES: dict[str, Route] = {
    "f2": screen("legion.LegionScreen"),
    "/legion": screen("legion.LegionScreen"),
    "/legion --tree": screen("tree.TreeScreen"),
    "/mr": screen("review.ReviewScreen", None),
    "/mr *": screen("review.ReviewScreen"),
    "/diff *": screen("diff.DiffScreen"),
    "/budget": screen("budget.BudgetScreen"),
}
