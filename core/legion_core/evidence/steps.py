"""What a check runs, as far as can be read: through package.json's scripts, a Makefile and shell scripts."""

import re
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node

from legion_core.evidence.syntax import ancestors, parse, text_of, walk
from legion_core.workspace.dependencies.project_files import read_json, read_text, real, table

DEEPEST = 4  # scripts within scripts
MOST = 50  # steps of one script

_HARMLESS = re.compile(r"(echo|printf|exit|true|set|export|trap|rm)\b")
_PARSES_OUTPUT = re.compile(r"(?<!\|)\|&? *+(?!\||tail|head|tee|cat)")
_ONCE = ("program", "list", "pipeline", "redirected_statement", "subshell", "compound_statement", "if_statement")
_PACKAGE_SCRIPT = re.compile(
    r"(?:npm|pnpm|yarn|bun(?= run))(?: run| run-script)? ([\w:.-]+)(?: --silent| -s| --( .*))?"
)
_MAKE = re.compile(r"(?:make|\$[({]MAKE[)}])(?: -s| \w+=\S*)*((?: \w[\w./-]*)+)")
_SCRIPT = re.compile(r"(?:(?:ba)?sh(?: -\w+)* )?([\w./-]+)(?: .*)?")
_SHEBANG = re.compile(r"#!.*\b(ba)?sh\b")


class Step(NamedTuple):
    """A program with its arguments."""

    text: str
    folder: Path
    repeats: bool = False  # in a loop or a function
    opening: tuple[int, str] | None = None  # where the check takes more arguments for it, and what they must follow


def steps_of(script: str, folder: Path, top: Path, depth: int = DEEPEST) -> list[Step]:
    """In order. Nothing outside `top` is read."""
    root = parse("bash", script.encode(errors="surrogateescape"))
    nodes = [node for node in walk(root, lambda node: node.type != "command") if node.type == "command"]
    if root.has_error or len(nodes) > MOST:
        return [Step(script.strip().partition("\n")[0], folder, repeats=True)]
    steps = []
    for node in nodes:
        text = " ".join(text_of(word) for word in node.children if word.type != "variable_assignment")
        if text.startswith("cd "):
            folder = real(folder / text[3:].strip("'\""))
        elif not _HARMLESS.match(text) and not _reads_a_pipe(node):
            repeats = any(holder.type not in _ONCE for holder in ancestors(node))
            is_read = repeats or _PARSES_OUTPUT.search(script)  # so it must print what it always does
            step = Step(text, folder, repeats, None if is_read else (node.end_byte, ""))
            steps += _inside(step, top, depth - 1) if depth and folder.is_relative_to(top) else [step]
    return steps


def _reads_a_pipe(node: Node) -> bool:
    return node.prev_sibling is not None and node.prev_sibling.type in ("|", "|&")


def _inside(step: Step, top: Path, depth: int) -> list[Step]:
    """The step itself, unless it is a script that can be read."""

    def read(script: str) -> list[Step]:
        steps = steps_of(script, step.folder, top, depth)
        return [inner._replace(repeats=inner.repeats or step.repeats, opening=None) for inner in steps]

    if called := _PACKAGE_SCRIPT.fullmatch(step.text):
        name = called[1]
        scripts = table(read_json(step.folder / "package.json"), "scripts")
        if name in scripts:
            own = read(f"{scripts[name]}{called[2] or ''}")
            if (
                own and step.opening and str(scripts[name]).endswith(own[-1].text)
            ):  # where the tool puts further arguments
                needs_dashes = step.text.startswith("npm") and not called[2]
                own[-1] = own[-1]._replace(opening=(step.opening[0], " --" if needs_dashes else ""))
            return [*read(str(scripts.get(f"pre{name}", ""))), *own, *read(str(scripts.get(f"post{name}", "")))]
    if made := _MAKE.fullmatch(step.text):
        makefile = read_text(step.folder / "Makefile").replace("\\\n", " ")
        lines = [line for target in made[1].split() for line in _recipe(makefile, target, DEEPEST)]
        return [inner for line in lines for inner in read(line)] or [step]
    if (called := _SCRIPT.fullmatch(step.text)) and real(step.folder / called[1]).is_relative_to(top):
        text = read_text(step.folder / called[1]) if "/" in called[1] or called.start(1) else ""
        if text and (called.start(1) or _SHEBANG.match(text)):
            return read(text)
    return [step]


def _recipe(makefile: str, target: str, depth: int) -> list[str]:
    """After those of the targets that it needs. One that is not plainly written stands for itself."""
    rules = re.findall(rf"^{re.escape(target)} *:(?!=)([^#\n]*).*((?:\n(?:\t.*|#.*|$))*)", makefile, re.M)
    if len(rules) != 1 or not depth:
        return [f"make --always-make {target}"]
    needed, recipe = rules[0]
    lines = [line for other in needed.split() for line in _recipe(makefile, other, depth - 1)]
    return lines + [line.lstrip("\t@+-").replace("$$", "$") for line in recipe.splitlines()]
