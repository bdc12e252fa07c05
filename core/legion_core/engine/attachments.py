"""Reads the files, folders and images that a message names, so that the model need not ask for them."""

import io
import os
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import BinaryIO

from legion_core.permissions.actions import Caller
from legion_core.permissions.decision import Action, applies
from legion_core.protocol.errors import Refusal
from legion_core.protocol.mentions import IMAGE_SUFFIXES, Mention, mentions_in
from legion_core.protocol.messages import Attached, Image, Text
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system.files import within
from legion_core.system.masking import mask
from legion_core.tools.images import fitted
from legion_core.tools.read import skip_lines
from legion_core.tools.tool import open_file
from legion_core.workspace.credentials import hidden_paths
from legion_core.workspace.dependencies.file_kinds import is_secret
from legion_core.workspace.network.registries import Registries

MOST_TEXT = 256_000  # bytes in one message: some 64,000 tokens
MOST_IMAGES = 8
MOST_ENTRIES = 500  # of a folder

# A word that ends so was meant as a file. `@alice` and `@pytest.fixture` were not.
_FILE_NAME = (
    r"(?i)\.(py[ix]?|[cm]?[jt]sx?|go|rs|rb|java|kt|swift|cs|php|[ch](pp)?|cc|sh|sql|vue|html|s?css"
    r"|md|rst|txt|csv|log|pdf|svg|jsonl?|ya?ml|toml|xml|ini|cfg|lock|ipynb)$"
)
_LOGIN_FILE = r"^/proc/|/\.(netrc|pgpass|pypirc|git-credentials)$"
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s|\\n)+[\w+/:, -]{20}"


def check_rules(supervisor: Supervisor, path: str) -> None:
    """Raises Refusal if a `deny` rule keeps the file from agents."""
    reading = Action(tool="read", paths=(os.path.abspath(path), os.path.realpath(path)))
    place = Caller(supervisor, supervisor.tree.root).place
    for rule in supervisor.config.rules:
        if rule.effect == "deny" and not rule.problem and applies(rule, reading, place):
            raise Refusal("FORBIDDEN", f"The deny rule {rule.text} covers it.")


def attach(text: str, cwd: str, secrets: Collection[str], check: Callable[[str], object] = str) -> Attached:
    """Raises one Refusal that names all that can't be sent. `check` is given each path, and may refuse it."""
    blocks: list[Text | Image] = []
    faults = []
    mentions = dict.fromkeys(filter(None, (_meant(readings, cwd) for readings in mentions_in(text))))
    hidden = hidden_paths(os.environ, Registries()) if mentions else []
    for mention in mentions:
        try:
            check(_path(mention, cwd))
            more = list(_read(mention, _path(mention, cwd), hidden))
            _check_room([*blocks, *more])
            blocks += more
        except Refusal as refusal:
            faults.append(f"@{mention}: {refusal.message}")
        except FileNotFoundError:
            faults.append(f"@{mention}: There is no such file. To send the word as it is, put it in backticks.")
        except OSError as error:
            faults.append(f"@{mention}: {error.strerror or error}.")
    if faults:
        raise Refusal("INVALID_PARAMS", "\n".join(["The message was not sent.", *faults[:10]]))
    for block in blocks:
        if isinstance(block, Text):
            block.text = mask(block.text, secrets).encode(errors="replace").decode()
    return tuple(blocks)


def _path(mention: Mention, cwd: str) -> str:
    return os.path.join(cwd, os.path.expanduser(mention.path))


def _meant(readings: list[Mention], cwd: str) -> Mention | None:
    """The reading that exists. Otherwise the last, if it looks like a file's name."""
    readings = [one for one in readings if one.path.strip("/") and one.path.isprintable()]
    for mention in readings:
        if os.path.lexists(_path(mention, cwd)):
            return mention
    if not readings or "(" in readings[-1].path:
        return None
    mention = readings[-1]
    top = re.match(r"/?[^/]+/", mention.path)
    is_in_a_folder = top and os.path.isdir(_path(Mention(top[0]), cwd))
    has_suffix = re.search(_FILE_NAME, mention.path) or mention.path.lower().endswith(IMAGE_SUFFIXES)
    return mention if is_in_a_folder or has_suffix else None


def _check_room(blocks: list[Text | Image]) -> None:
    if sum(len(block.text) for block in blocks if isinstance(block, Text)) > MOST_TEXT + 2000:
        raise Refusal("TOO_LARGE", f"With it, the files pass {MOST_TEXT // 1000} kB. Name fewer, or only some lines.")
    if sum(isinstance(block, Image) for block in blocks) > MOST_IMAGES:
        raise Refusal("TOO_LARGE", f"A message takes {MOST_IMAGES} images at most.")


def _read(mention: Mention, named: str, hidden: list[str]) -> Iterator[Text | Image]:
    path = os.path.realpath(named, strict=True)
    is_hidden = re.search(_LOGIN_FILE, path) or any(within(path, one) for one in hidden)
    if os.path.isdir(path) and not is_hidden:
        yield _listing(mention, path)
        return
    if is_hidden or is_secret(named) or is_secret(path):
        raise Refusal("FORBIDDEN", "It holds secrets, which are never sent to a model.")
    with open_file(path) as file:
        if path.lower().endswith(IMAGE_SUFFIXES):
            image, size = fitted(file)
            yield Text(f'<image path="{mention.path}"/>', attachment=f"{os.path.basename(named)} · {size}")
            yield image
        else:
            yield _lines(mention, file)


def _listing(mention: Mention, path: str) -> Text:
    with os.scandir(path) as entries:
        names = sorted(entry.name + ("/" if entry.is_dir() else "") for entry in entries if entry.name != ".git")
    rest = [f"[and {len(names) - MOST_ENTRIES:,} more]"] if len(names) > MOST_ENTRIES else []
    text = "\n".join([f'<folder path="{mention.path}">', *names[:MOST_ENTRIES], *rest, "</folder>"])
    return Text(text, attachment=f"{mention.path} · {len(names):,} {'name' if len(names) == 1 else 'names'}")


def _lines(mention: Mention, file: BinaryIO) -> Text:
    start = file.read(8000)
    file.seek(0)
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):  # as Windows saves "Unicode"
        file = io.BytesIO(file.read(64 * MOST_TEXT).decode("utf-16", "replace").encode())
    elif b"\0" in start:
        raise Refusal("INVALID_PARAMS", "It is a binary file: only text and images can be sent.")
    first = 1 if mention.first is None else mention.first
    if first < 1 or (mention.last is not None and mention.last < first):
        raise Refusal("INVALID_PARAMS", "Lines count from 1, and the lower number comes first.")
    skipped = skip_lines(file, first - 1)
    lines = list(islice(io.BytesIO(file.read(MOST_TEXT + 1)), mention.last and mention.last - first + 1))
    if not lines and first > 1:
        raise Refusal("INVALID_PARAMS", f"It ends at line {skipped:,}.")
    if len(data := b"".join(lines)) > MOST_TEXT:
        cure = "fewer lines" if mention.first else f"some lines, as in {mention.path}:1-200"
        raise Refusal("TOO_LARGE", f"It is over {MOST_TEXT // 1000} kB. Name {cure}.")
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n").removesuffix("\n")
    if re.search(_PRIVATE_KEY, start.decode(errors="replace") + text):
        raise Refusal("FORBIDDEN", "It holds a private key, which is never sent to a model.")
    span = f' lines="{first}-{first + len(lines) - 1}"' if mention.first else ""
    count = f"{len(lines):,} {'line' if len(lines) == 1 else 'lines'}"
    return Text(f'<file path="{mention.path}"{span}>\n{text}\n</file>', attachment=f"{mention} · {count}")
