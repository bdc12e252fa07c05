"""Prompt templates: Markdown files that become slash commands."""

import os
from collections.abc import Sequence
from typing import Annotated

from msgspec import Struct

from legion_core.config import frontmatter
from legion_core.config.cache import read_all
from legion_core.config.fields import About
from legion_core.config.files import list_folder, markdown_below
from legion_core.config.notes import Notes
from legion_core.config.resources import Group
from legion_core.protocol.slash import ALIASES, SLASHES


class TemplateKeys(Struct, rename="kebab", frozen=True):
    """The front matter of a prompt template."""

    description: Annotated[str, About("Shown in the menu; unset, the first line")] = ""
    argument_hint: Annotated[str, About("Shown after its name")] = ""


class Template(Struct, gc=False):
    name: str
    description: str
    argument_hint: str
    path: str
    claude: bool = False
    plugin_root: str = ""


def template_files(place: str) -> list[str]:
    return [place] if os.path.isfile(place) else list(markdown_below(list_folder(place)))


def load_templates(groups: list[Group], notes: Notes) -> list[Template]:
    """The templates in these groups of files. The first to have a name keeps it."""
    templates: dict[str, tuple[Template, str]] = {}
    legions = {*ALIASES, *(slash.name for slash in SLASHES)}
    for group in groups:
        for template in read_all(group.files, Template, _read_template, notes):
            folders = template.path.removeprefix(group.place).split("/")[1:-1]
            if folders or group.plugin:
                template.name = "-".join(":".join(filter(None, [group.plugin, *folders, template.name])).split())
            template.claude = group.claude
            template.plugin_root = group.plugin and os.path.dirname(group.place)
            if template.name.lower() in legions and not group.claude:
                notes.skip(template.path, f"/{template.name} is Legion's own command. Rename the file.")
                continue
            if template.name.lower() in legions:  # renaming the file would change it in Claude Code too
                template.name = f"claude:{template.name}"
            first, place = templates.setdefault(template.name.lower(), (template, group.place))
            if first.path != template.path:
                notes.lost_name(template.path, place)
    return [template for template, _ in templates.values()]


def _read_template(content: str, path: str) -> Template:
    keys, body = frontmatter.read(content, TemplateKeys)
    if not body:
        raise ValueError("it has no text to send")
    description = keys.description.strip() or body.partition("\n")[0].lstrip("# ")[:60]
    name = "-".join(os.path.splitext(os.path.basename(path))[0].split())
    return Template(name, description, keys.argument_hint.strip(), path)


def expand_template(templates: Sequence[Template], line: str) -> str | None:
    """The message that `/NAME args` stands for; None if no template has that name."""
    from legion_core.config.placeholders import fill

    command, *typed = line.split(maxsplit=1) or [""]
    template = next((template for template in templates if command.lower() == f"/{template.name.lower()}"), None)
    if template is None:
        return None
    body = frontmatter.body_of(template.path, TemplateKeys)
    if template.plugin_root:
        body = body.replace("${CLAUDE_PLUGIN_ROOT}", template.plugin_root)
    return "\n\n".join(filter(None, fill(body, "".join(typed), claude=template.claude)))
