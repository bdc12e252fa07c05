"""Skills: instructions that a model reads when a task calls for them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Struct

from legion_core.config import frontmatter
from legion_core.config.cache import read_all
from legion_core.config.fields import About
from legion_core.config.files import is_markdown, list_folder, subfolders
from legion_core.config.notes import Notes
from legion_core.config.resources import Group
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal

PROMPT_BUDGET = 8000  # characters of a prompt that list skills

_MAX_DESCRIPTION = 1024
_HEADING = "Skills: when a task matches one, read its file first. Paths in it are relative to its folder."
_MORE = "{count} more skills are listed in {index}, one a line. Before a task, grep it for the task's key words."


class SkillKeys(Struct, rename="kebab", frozen=True):
    """The front matter of a skill."""

    name: Annotated[str, About("Unset, the name of its folder")] = ""
    description: Annotated[str, About("When it applies; unset, its first line")] = ""
    when_to_use: Annotated[str, About("More of the same")] = ""
    disable_model_invocation: Annotated[bool, About("Leave it out of the root's prompt")] = False


class Skill(Struct, gc=False):
    name: str
    description: str
    path: str  # of its SKILL.md
    listed: bool = True  # false if only `/skill:NAME`, or a card that names it, brings it in
    claude: bool = False
    plugin_root: str = ""


def skill_files(place: str, seen: set[str] | None = None) -> Iterator[str]:
    """The `SKILL.md` files in and below a folder, and the Markdown files at its top; or the file `place` itself."""
    own = f"{place}/SKILL.md"
    if os.access(own, os.F_OK):  # quicker than `exists`, for hundreds of skills
        yield own
    elif seen is None and os.path.isfile(place):
        yield place
    else:
        entries = list_folder(place)
        top = seen is None
        seen = set() if seen is None else seen
        yield from (one.path for one in entries if one.name.lower() == "skill.md" or (top and is_markdown(one.name)))
        for folder in subfolders(entries, seen):
            yield from skill_files(folder, seen)


def load_skills(groups: list[Group], notes: Notes) -> list[Skill]:
    """The skills in these groups of files. The first to have a name keeps it."""
    skills: dict[str, tuple[Skill, str]] = {}
    for group in groups:
        for skill in read_all(group.files, Skill, _read_skill, notes):
            if not skill.description:
                notes.unused[skill.path] = "with no `description`, it is taken for a note among the skills"
                continue
            if group.plugin:
                skill.name = f"{group.plugin}:{skill.name}"
                skill.plugin_root = os.path.dirname(group.place)
            skill.claude = group.claude
            first, place = skills.setdefault(skill.name.lower(), (skill, group.place))
            if first.path != skill.path:
                notes.lost_name(skill.path, place)
    return [skill for skill, _ in skills.values()]


def _read_skill(content: str, path: str) -> Skill:
    keys, body = frontmatter.read(content, SkillKeys)
    description = " ".join(f"{keys.description} {keys.when_to_use}".split())
    folder, file = os.path.split(path)
    if not description and file.lower() == "skill.md":
        description = body.partition("\n")[0].strip("# ")
        if not description:
            raise ValueError("a skill needs a `description` in its front matter")
    usual_name = os.path.basename(folder) if file.lower() == "skill.md" else file[:-3]
    name = "-".join((keys.name or usual_name).split())
    return Skill(name, description[:_MAX_DESCRIPTION], path, listed=not keys.disable_model_invocation)


def skill_named(skills: Sequence[Skill], name: str) -> Skill | None:
    """A plugin's skill also answers to its name without the plugin's."""
    name = name.lower()
    exact = (skill for skill in skills if skill.name.lower() == name)
    return next(exact, None) or next((skill for skill in skills if skill.name.lower().endswith(f":{name}")), None)


def skills_prompt(skills: Sequence[Skill], index: Path) -> str:
    """The part of a prompt that lists skills. Those past its budget are written to `index`, to be searched."""
    lines = [_line(skill) for skill in skills]
    if sum(len(line) + 1 for line in lines) + len(_HEADING) <= PROMPT_BUDGET:
        return "\n".join([_HEADING, *_listing(skills)]) if lines else ""
    room = PROMPT_BUDGET - len(_HEADING) - len(_MORE) - len(str(index))
    shown = 0
    while (room := room - len(lines[shown]) - 1) >= 0:
        shown += 1
    index.parent.mkdir(parents=True, exist_ok=True)
    index.write_text("\n".join(lines[shown:]) + "\n", encoding="utf-8", errors="replace")
    return "\n".join([_HEADING, *_listing(skills[:shown]), _MORE.format(count=len(lines) - shown, index=index)])


def _line(skill: Skill) -> str:
    return f"- {skill.name}: {skill.description} ({skill.path})"


def _listing(skills: Sequence[Skill]) -> list[str]:
    """The place of skills that lie side by side is given once, since each request pays for it."""
    places: dict[str, list[Skill]] = {}
    for skill in skills:
        places.setdefault(skill.path.removesuffix(f"/{skill.name}/SKILL.md"), []).append(skill)
    lines = [_line(group[0]) for group in places.values() if len(group) == 1]
    for place, group in places.items():
        if len(group) > 1:
            lines.append(f"In {place}/<name>/SKILL.md:")
            lines += [f"- {skill.name}: {skill.description}" for skill in group]
    return lines


def expand_skill(skills: Sequence[Skill], line: str) -> str | None:
    """The message that `/skill:NAME args` or `/NAME args` stands for; None if `line` is neither."""
    from legion_core.config.placeholders import fill

    command, *typed = line.split(maxsplit=1)
    name = command.removeprefix("/").removeprefix("skill:")
    skill = skill_named(skills, name)
    if skill is None and command.startswith("/skill:"):
        raise Refusal("NOT_FOUND", f"No skill is named {name!r}. The skills are: {names(one.name for one in skills)}.")
    if skill is None:
        return None
    folder = os.path.dirname(skill.path)
    body = frontmatter.body_of(skill.path, SkillKeys)
    request = "".join(typed)
    if skill.claude:
        body = body.replace("${CLAUDE_SKILL_DIR}", folder).replace("${CLAUDE_PLUGIN_ROOT}", skill.plugin_root)
        body, _ = fill(body, request, claude=True)  # the request follows even so: a `$1` may be a script's
    opening = f'<skill name="{skill.name}" location="{skill.path}">\nReferences are relative to {folder}.'
    return f"{opening}\n\n{body}\n</skill>\n\n{request}".strip()
