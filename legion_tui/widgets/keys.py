"""What keys mean wherever text is typed."""

from textual.events import Key, Paste

Keystroke = Key | Paste

NEWLINES = ("ctrl+j", "shift+enter", "alt+enter")
UNDO = ("alt+z", "ctrl+underscore", "ctrl+slash", "ctrl+minus", "ctrl+shift+minus")  # terminals differ on ctrl+_
REDO = "alt+shift+z"


def name_of(event: Keystroke) -> str:
    """Empty for a paste."""
    return event.key if isinstance(event, Key) else ""


def typed_by(event: Keystroke) -> str:
    """The text that it puts in, if any. Textual's `is_printable` would leave out the joiners that scripts need."""
    if isinstance(event, Paste):
        return event.text
    character = event.character or ""
    return character if character >= " " and character != "\x7f" and not event.key.startswith(("alt+", "ctrl+")) else ""
