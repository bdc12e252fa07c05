"""Makes a failure anywhere in a pipeline fail its command, but for a writer that its reader cut off."""

from legion_core.evidence.syntax import Edit, edited, parse, walk

_PIPEFAIL = "(set -o pipefail) 2>/dev/null && set -o pipefail\n"
# Once the reader has left, the writer may still finish and give its real answer. An endless one ends by SIGPIPE.
_RELAY = b" { cat 2>/dev/null; head -c 16000000 >/dev/null; } |"
_FORGIVE_SIGPIPE = b" || [ $? = 141 ]; } "
_JOINED = ("list", "pipeline", "negated_command")


def strict(command: str) -> str:
    if "|" not in command.replace("||", ""):
        return command
    source = command.encode(errors="surrogateescape")
    root = parse("bash", source)
    edits: list[Edit] = []
    for pipe in walk(root):
        writer = pipe.prev_named_sibling
        if root.has_error or writer is None or pipe.type not in ("|", "|&"):
            continue
        if pipe.parent is None or pipe.parent.type != "pipeline":
            continue
        # The grammar reads `a && b 2>&1 | c` as if `a` wrote to the pipe too.
        while writer.type in _JOINED or (writer.type == "redirected_statement" and writer.children[0].type in _JOINED):
            writer = writer.named_children[-1 if writer.type in _JOINED else 0]
        edits.append(Edit(writer.start_byte, writer.start_byte, b"{ "))
        edits.append(Edit(pipe.start_byte, pipe.end_byte, _FORGIVE_SIGPIPE + pipe.type.encode() + _RELAY))
    return _PIPEFAIL + edited(source, edits).decode(errors="surrogateescape")
