"""Reads a shell command into its parts: the simple commands that it would run, and the files that it redirects."""

import os
import re
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct, field

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

UNKNOWN = "\0"  # stands in a word for what only running the command would tell
_MOST_OPERANDS = 8  # of a shell, among which is its script
_MOST_LEVELS = 300  # of syntax; each costs more to read than the last
_DEEPEST = 5  # of shells within shells

# A script made of these alone runs exactly its parts, and sets no variable.
_PLAIN = {
    *("program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "comment"),
    *("command", "command_name", "command_substitution", "redirected_statement", "variable_name"),
    *("word", "number", "string", "string_content", "raw_string", "concatenation", "simple_expansion"),
    *("file_redirect", "file_descriptor", "herestring_redirect", "special_variable_name"),
    *("heredoc_redirect", "heredoc_start", "heredoc_body", "heredoc_content", "heredoc_end"),
}
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")
_WRAPPERS = {
    *("sudo", "doas", "su", "env", "command", "builtin", "exec", "coproc", "time", "timeout", "nice", "ionice"),
    *("nohup", "setsid", "stdbuf", "xargs", "parallel", "find", "watch", "flock", "strace", "busybox", "chrt"),
    *("taskset", "unbuffer", "script", "npx", "bunx", "uvx", "pnpx", "noglob", "caffeinate"),
}
_RUNNERS = {"uv", "poetry", "pipenv", "pdm", "conda", "bundle", "npm", "pnpm", "yarn", "direnv", "mise", "devbox"}
_NO_FILES = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/stdin")


class Part(Struct):
    """One simple command."""

    words: list[str]  # with quotes taken off
    text: str  # as written
    variables: list[str] = field(default_factory=list)  # the `NAME=value` words before it


class Script(Struct):
    """What a command line would do, as far as reading it can tell."""

    parts: list[Part] = field(default_factory=list)
    inner: list[Part] = field(default_factory=list)  # what its parts may run in turn, as `sudo` and `sh -c` do
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    plain: bool = True  # whether `parts` is sure to be all that it runs


def read_script(command: str, depth: int = 0) -> Script:
    script = Script()
    if depth > _DEEPEST:
        return Script(inner=[Part([UNKNOWN], command)], plain=False)
    root = _parser().parse(command.encode(errors="replace")).root_node
    waiting = [(root, 0)]
    while waiting:
        node, level = waiting.pop()
        if level > _MOST_LEVELS:
            script.inner.append(Part([UNKNOWN], ""))
            script.plain = False
            continue
        _visit(node, script, depth)
        waiting += [(child, level + 1) for child in reversed(node.named_children)]
    if root.has_error or re.search(r"\S\\\n\S|[\0\r\v\f]", command):
        _guess_parts(command, script)
    for part in script.parts:
        _look_inside(part.words, script, depth)
    return script


@cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _visit(node: "Node", script: Script, depth: int) -> None:
    is_prefix = node.type == "variable_assignment" and node.parent is not None and node.parent.type == "command"
    is_variable = node.type == "expansion" and re.fullmatch(r"\$\{\w+\}", _text(node))
    if not (node.type in _PLAIN or is_prefix or is_variable):
        script.plain = False
    if node.type == "command":
        script.parts.append(_part(node))
    elif node.type in ("declaration_command", "unset_command"):
        script.parts.append(Part(_text(node).split(), _text(node)))
    elif node.type == "file_redirect":
        _note_redirect(node, script)
    elif _hides_substitution(node):
        script.plain = False
        for quoted, bracketed in re.findall(r"`([^`]*)`|\$\(([^()]*)\)", _text(node).replace("\\`", "`;`")):
            _add_inner(quoted or bracketed, script, depth)
        if node.type == "command_substitution":
            _add_inner(_text(node)[1:-1].replace("\\`", "`"), script, depth)


def _hides_substitution(node: "Node") -> bool:
    """The grammar misses some: in a here-document, in a `${...}`, and backticks within backticks."""
    if node.type == "command_substitution":
        return _text(node).startswith("`") and "\\`" in _text(node)
    if node.type == "heredoc_body" and node.parent:
        start = next((_text(child) for child in node.parent.children if child.type == "heredoc_start"), "")
        if re.search(r"""['"\\]""", start):
            return False
    elif node.type not in ("word", "string_content", "expansion"):
        return False
    return bool(re.search(r"`|\$[(\[]", re.sub(r"\\.", "", _text(node))))


def _part(command: "Node") -> Part:
    name = command.child_by_field_name("name")
    words = [_value(child) for child in (name.named_children if name else ())]
    if words and re.search(r"[*?]|\[.+\]", words[0]):
        words[0] = UNKNOWN
    words += [_value(argument) for argument in command.children_by_field_name("argument")]
    late = _words_after_redirects(command)
    variables = [_text(child) for child in command.named_children if child.type == "variable_assignment"]
    text = " ".join([_text(command), *map(_text, late)])
    return Part([*words, *map(_value, late)] or [UNKNOWN], text, variables)


def _words_after_redirects(command: "Node") -> "list[Node]":
    """In `git >log push`, the grammar takes `push` for part of the redirection."""
    node = command
    while node.parent and node.parent.type in ("list", "pipeline", "negated_command") and not node.next_sibling:
        node = node.parent
    redirects = command.children_by_field_name("redirect")
    if node.parent and node.parent.type == "redirected_statement":
        redirects += node.parent.children_by_field_name("redirect")
    words: list[Node] = []
    for redirect in redirects:
        words += redirect.children_by_field_name("argument")
        for each in (redirect, *redirect.children_by_field_name("redirect")):
            words += each.children_by_field_name("destination")[1:]
    return words


def _value(node: "Node") -> str:
    text = _text(node)
    match node.type:
        case "word" | "number":
            return re.sub(r"\\(.)", r"\1", text)
        case "raw_string":
            return text[1:-1]
        case "ansi_c_string" if "\\" not in text:
            return text[2:-1]
        case "string":
            return _string_value(node)
        case "concatenation":
            bare = "".join(_text(child) if child.type == "word" else "x" for child in node.children)
            return UNKNOWN if re.search(r"\{.*(,|\.\.).*\}", bare) else "".join(map(_value, node.children))
    return UNKNOWN


def _string_value(string: "Node") -> str:
    source = string.text or b""
    for child in reversed(string.named_children):
        if child.type != "string_content":
            start = child.start_byte - string.start_byte
            source = source[:start] + UNKNOWN.encode() + source[child.end_byte - string.start_byte :]
    return re.sub(r'\\([$`"\\])', r"\1", source.decode(errors="replace")[1:-1])


def _note_redirect(redirect: "Node", script: Script) -> None:
    targets = redirect.children_by_field_name("destination")
    operator = next(child.type for child in redirect.children if not child.is_named or child.is_error)
    if not targets:
        return
    target = _value(targets[0])
    if target in _NO_FILES or (operator.endswith("&") and (target.isdecimal() or target == "-")):
        return
    (script.reads if operator == "<" else script.writes).append(target)


def _guess_parts(command: str, script: Script) -> None:
    """For what the grammar cannot read, or reads otherwise than bash: each stretch between operators."""
    script.plain = False
    bare = re.sub(r"""\\\n|['"\\]""", "", command)
    for stretch in re.split(r"[;&|()`{}\n]", bare):
        words = stretch.split()
        script.inner += [Part(words[start:], stretch) for start in range(min(len(words), 8))]


def _look_inside(words: list[str], script: Script, depth: int) -> None:
    """A wrapper's options are its own affair, so any of its words may be where the real command begins."""
    program = os.path.basename(words[0])
    is_runner = program in _RUNNERS and not {"run", "exec", "x", "dlx"}.isdisjoint(words[1:3])
    if program not in _WRAPPERS and not is_runner:
        _look_inside_shell(words, script, depth)
        return
    if program == "command" and words[1:2] in (["-v"], ["-V"]):
        return
    for start in _starts(program, words):
        script.inner.append(Part(words[start:], " ".join(words[start:])))
        _look_inside_shell(words[start:], script, depth)
        if " " in words[start] and program in ("watch", "su", "env", "script", "flock", "parallel", "npx"):
            _add_inner(words[start], script, depth)


def _starts(program: str, words: list[str]) -> list[int]:
    if program == "find":
        return [at + 1 for at, word in enumerate(words[:-1]) if word in ("-exec", "-execdir", "-ok", "-okdir")]
    # A variable far along the line is an argument, and would otherwise count as a program that could be any.
    return [at for at in range(1, min(len(words), 40)) if at == 1 or not words[at].startswith(UNKNOWN)]


def _look_inside_shell(words: list[str], script: Script, depth: int) -> None:
    program = os.path.basename(words[0])
    arguments = words[1:]
    operands = [word for word in arguments if not word.startswith("-")]
    if program == "eval":
        _add_inner(" ".join(arguments), script, depth)
    elif program in ("trap", "alias"):
        for operand in operands:
            _add_inner(operand.partition("=")[2] if program == "alias" else operand, script, depth)
    elif program in _SHELLS and any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in arguments):
        for operand in operands[:_MOST_OPERANDS]:
            _add_inner(operand, script, depth)
    elif program in _SHELLS and (not operands or "-s" in arguments) and "--version" not in arguments:
        script.inner.append(Part([UNKNOWN], program))  # it runs whatever is piped in


def _add_inner(command: str, script: Script, depth: int) -> None:
    nested = read_script(command.replace(UNKNOWN, "${unknown}"), depth + 1)
    script.inner += [*nested.parts, *nested.inner]
    script.reads += nested.reads
    script.writes += nested.writes
