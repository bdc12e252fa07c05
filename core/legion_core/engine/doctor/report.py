"""Runs the checks, for `legion doctor`, for `/legion doctor` and `diagnose`, and for a launch that failed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from legion_core.config.load import load_config
from legion_core.engine.doctor import agents, errors, files, machine, models, setup
from legion_core.engine.doctor.findings import CheckAlone, Section, Subject, Unconfigured, render
from legion_core.ledger import sessions
from legion_core.protocol.describe import plural
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.supervisor.lifecycle import Lifecycle
from legion_core.workspace.set_aside import finish_watches

Check = Callable[[Subject, Section], Awaitable[None]]

# A check is one line here. Several may share a section, and a new name makes a new one.
CHECKS: tuple[tuple[str, Check], ...] = (
    ("summary", setup.settings),
    ("files", files.files),
    ("extensions", setup.extensions),
    ("models", models.models),
    ("spawn", machine.spawn),
    ("spawn", agents.pi),
    ("spawn", agents.guests),
    ("cluster", agents.cluster),
    ("memory", machine.memory),
    ("tools", setup.tools),
    ("permissions", setup.permissions),
    ("storage", lambda subject, section: asyncio.to_thread(machine.storage, subject, section)),
    ("runtime", machine.runtime),
    ("runtime", machine.virtualenvs),
    ("checks", setup.checks),
    ("errors", errors.errors),
)
SECTIONS = (*dict.fromkeys(name for name, _ in CHECKS), "next")
ADVISED_ISSUES = 3


def subject_in(
    cwd: Path, approve: bool | None = None, team: str | None = None, check_alone: CheckAlone | None = None
) -> Subject:
    set_aside = finish_watches(can_tell=False)  # doctor starts the project's MCP servers
    latest = next((folder for folder in sessions.folders(cwd) if folder.last_used()), None)
    subject = Subject(cwd=cwd, folder=latest, approve=approve, check_alone=check_alone)
    try:
        subject.loaded = load_config(cwd, approve=approve, team=team)
        subject.loaded.warnings[:0] = set_aside
    except BadSetup as error:
        subject.fault = error
    return subject


def _subject_of(supervisor: Lifecycle, fault: BadSetup | None = None) -> Subject:
    cwd = Path(supervisor.session.cwd)
    fault = fault and BadSetup(f"{fault} This session keeps the configuration that it has.", fault.file)
    return Subject(cwd=cwd, loaded=supervisor.config, fault=fault, folder=supervisor.folder, supervisor=supervisor)


async def examine(subject: Subject, wanted: str | None = None) -> list[Section]:
    """Every section, or the one wanted. A configuration that does not load is reported with either."""
    if wanted not in (None, *SECTIONS):
        raise BadSetup(f"Doctor has no section {wanted!r}. It has: {', '.join(SECTIONS)}.")
    always = ["summary"] if subject.loaded is None else []
    shown = SECTIONS if wanted is None else [*always, wanted]
    needed = [name for name in SECTIONS[:-1] if name in shown or wanted in ("summary", "next")]
    quick = [name for name in needed if name != "checks"]
    sections = await asyncio.gather(*(_section(subject, name) for name in quick))
    if "checks" in needed:  # after the others, which would take its engine for one of the project's sessions
        sections.insert(needed.index("checks"), await _section(subject, "checks"))
    if wanted in (None, "summary", "next"):
        sections[0].say(_tally(sections))
        sections.append(_next(sections))
    return [section for section in sections if section.name in shown]


async def _section(subject: Subject, name: str) -> Section:
    section = Section(name)
    for check in (check for its_section, check in CHECKS if its_section == name):
        try:
            await check(subject, section)
        except Unconfigured:
            if name != "summary":
                section.say("Not checked in full, since the configuration does not load.")
        except (Refusal, OSError) as error:
            section.flag(f"This could not be checked: {error}")
    section.conceal(subject.loaded.secret_values if subject.loaded else ())
    return section


def _tally(sections: Sequence[Section]) -> str:
    found = [f"{len(section.issues)} in {section.name}" for section in sections if section.issues]
    return f"Issues: {', '.join(found)}" if found else "No issues."


def _next(sections: Sequence[Section]) -> Section:
    """What stops Legion from running; or, if nothing does, the first issue of each section."""
    fatal = [issue for section in sections for issue in section.issues if issue.fatal]
    if fatal:
        return Section("next", [f"Legion cannot run until you fix {plural(len(fatal), 'error')}."], fatal)
    first = [section.issues[0] for section in sections if section.issues]
    return Section("next", ["Legion can run. Begin with these." if first else "Nothing to fix."], first)


def text_of_report(sections: Sequence[Section]) -> str:
    return "\n\n".join(map(render, sections))


async def report_for_session(supervisor: Lifecycle, section: str | None = None) -> str:
    options = supervisor.options
    on_disk = await asyncio.to_thread(subject_in, Path(options.cwd), options.approve, options.team)
    return text_of_report(await examine(_subject_of(supervisor, on_disk.fault), section and section.lower()))


async def advice_for(supervisor: Lifecycle, code: str) -> str:
    """The section that explains a failed launch, kept short. Empty for any other code."""
    if code not in errors.SECTION_FOR:
        return ""
    (section,) = await examine(_subject_of(supervisor), errors.SECTION_FOR[code])
    del section.issues[ADVISED_ISSUES:]
    return f"From `legion doctor`: {render(section)}"
