"""Commands that need an engine: the live one, or else one opened for the moment, in which paused agents stay paused."""

import asyncio
import os
import time
from argparse import Namespace
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, cast

from legion_core.engine import alone
from legion_core.engine.client import PATIENCE, Client
from legion_core.engine.guard import refuse_agents, vetted
from legion_core.ledger.sessions import Folder, folders
from legion_core.protocol import commands as cmd
from legion_core.protocol.comments import Cut, Place, drafts
from legion_core.protocol.describe import plural
from legion_core.protocol.describe_mr import merged_text, review_text
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.evidence import report_text
from legion_core.protocol.mentions import read_lines
from legion_core.protocol.options import Options
from legion_core.protocol.patch_lines import read_patch
from legion_core.protocol.records import ROOT
from legion_tui.cli.grammar import Run
from legion_tui.cli.options import folder_named, name_others, working_directory
from legion_tui.cli.output import at_terminal, complain, say, say_json

if TYPE_CHECKING:
    from legion_core.engine.local import Local


_NEEDS = {"pick": "ATTEMPT", "drop": "FILE[:LINE]"}


def send(folder: Folder, command: cmd.Command[cmd.R]) -> cmd.R:
    return asyncio.run(_send(folder, command))


async def _send(folder: Folder, command: cmd.Command[cmd.R]) -> cmd.R:
    if client := await Client.connect(folder):
        try:
            if not isinstance(command, cmd.Stop | cmd.Pause):
                await client.refuse_if_frozen()
                return await client.send(command)
            answer: asyncio.Task[cmd.R] = asyncio.create_task(client.send(cast(cmd.Command[cmd.R], command)))
            frozen = asyncio.create_task(client.until_frozen())
            await asyncio.wait([answer, frozen], return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                frozen.cancel()
                return answer.result()
            answer.cancel()
            _end_frozen(folder, client, command)
        finally:
            client.close()

    from legion_core.engine.local import open_local

    command = vetted(command, os.getpid())
    options = Options(cwd=str(working_directory()), session=folder.id, resume=False)
    async with AsyncExitStack() as stack:
        try:
            engine = await stack.enter_async_context(open_local(options))
        except BadSetup:
            if folder.engine_pid is None:
                raise
            return await _send(folder, command)  # another command opened one in the same instant
        try:
            return await _handle(engine, command)
        finally:
            if (task := asyncio.current_task()) and not task.cancelling():  # Ctrl+C does not wait
                await engine.until_others_leave()


def _end_frozen(folder: Folder, client: Client, command: cmd.Stop | cmd.Pause) -> None:
    refuse_agents(os.getpid(), "That order")
    pid = folder.engine_pid
    client.kill_engine()
    if not _has_ended(folder):
        raise Refusal("ENGINE_GONE", f"The engine (pid {folder.engine_pid}) does not answer, and could not be ended.")
    rest = " The rest of its work is paused." if isinstance(command, cmd.Stop) and command.name else ""
    complain(f"The engine (pid {pid}) did not answer, so it was ended.{rest}")


def _has_ended(folder: Folder) -> bool:
    deadline = time.monotonic() + PATIENCE
    while folder.engine_pid and time.monotonic() < deadline:
        time.sleep(0.02)
    return folder.engine_pid is None


async def _handle(engine: "Local", command: cmd.Command[cmd.R]) -> cmd.R:
    from legion_tui.cli.headless import Printer

    printer = Printer(engine)
    printer.tells_history = not isinstance(command, cmd.SyncMr | cmd.PublishMr)  # whose answers say the same
    await printer.open()
    await engine.start()
    was_paused = {node.key for node in printer.view.nodes.values() if node.live}
    answer = await engine.send(command)
    if printer.view.session and any(node.live and node.key not in was_paused for node in printer.view.nodes.values()):
        way_on = f"The session is not running: `legion -r {printer.view.session.key}` sets its agents to work on this."
        if isinstance(answer, str):
            return cast(cmd.R, f"{answer}\n{way_on}")
        complain(way_on)
    return answer


def stop(arguments: Namespace) -> None:
    folder = folder_named(arguments.session)
    say(send(folder, cmd.Stop(arguments.name, arguments.force)))
    name_others(arguments, folder, "stop")


def pause(arguments: Namespace) -> None:
    folder = folder_named(arguments.session)
    _pause(folder)
    name_others(arguments, folder, "pause")


def _pause(folder: Folder) -> None:
    if folder.engine_pid is None:
        return say(f"Session {folder.id} is not running.")
    try:
        send(folder, cmd.Pause())
    except Refusal as refusal:
        if refusal.code != "ENGINE_GONE":
            raise
    if not _has_ended(folder):
        return say(f"Paused, but its engine (pid {folder.engine_pid}) has yet to exit.")
    return say("Paused. `legion -c` goes on.")


def diff(arguments: Namespace) -> None:
    name = arguments.name or ROOT
    say(send(folder_named(arguments.session), cmd.Changes(name, "latest") if arguments.turn else cmd.Diff(name)))


def undo(arguments: Namespace) -> None:
    _undo(cmd.Undo(skip_overlaps=arguments.skip_overlaps, unsure_too=arguments.all))


def redo(arguments: Namespace) -> None:
    _undo(cmd.Undo(redo=True, skip_overlaps=arguments.skip_overlaps))


def _undo(command: cmd.Undo) -> None:
    """By way of the latest session, so that its root is told."""
    cwd = working_directory()
    if known := [folder for folder in folders(cwd) if folder.last_used()]:
        return say(send(known[0], command))
    refuse_agents(os.getpid(), "That order")
    return say(alone.undo_alone(cwd, command))


def mr(arguments: Namespace) -> int | None:
    if arguments.all and (arguments.action != "merge" or arguments.name):
        raise BadSetup("--all goes with merge, and with no name: legion mr merge --all")
    if arguments.with_commits and arguments.action != "publish":
        raise BadSetup("--with goes with publish: legion mr publish NAME --with COMMIT")
    for flag in ("each", "answers"):
        if getattr(arguments, flag) and arguments.action != "publish":
            raise BadSetup(f"--{flag} goes with publish: legion mr publish NAME --{flag}")
    if arguments.action == "sync" and not (arguments.name or arguments.session):
        return _sync_all()
    if arguments.action in _NEEDS and not arguments.what:
        raise BadSetup(f"Say what to {arguments.action}: legion mr {arguments.action} NAME {_NEEDS[arguments.action]}")
    if arguments.what and arguments.action not in (*_NEEDS, "comment", "reword"):
        raise BadSetup(f"legion mr {arguments.action} takes nothing after the name.")
    try:
        if arguments.all:
            return _merge_all(arguments)
        _mr(arguments)
        return None
    except Refusal as refusal:
        if refusal.code != "NOT_FOUND" or arguments.session:
            raise
        from legion_tui.cli.show import other_mrs

        raise Refusal(refusal.code, "\n".join([refusal.message, *other_mrs()])) from None


def _sync_all() -> int:
    """In each of the project's sessions that has a pull request."""
    from legion_core.ledger.inbox import Summary, latest_sessions

    def has_one(summary: Summary) -> bool:
        """One that is back with its author does not wait for the user."""
        if any(one.is_published for one in summary.waiting):
            return True
        if not (summary.live or any(one.kind == "paused" for one in summary.waiting)):
            return False
        view = folder_named(summary.id).view()
        return any(mr.url and view.nodes[key].live for key, mr in view.mrs.items())

    published = list(filter(has_one, latest_sessions(working_directory(), None)[0]))
    if not published:
        say("No open merge request has a pull request. `legion mr publish` opens one.")
    code = 0
    for summary in published:
        try:
            say(send(folder_named(summary.id), cmd.SyncMr(tells_apps=True)))
        except Refusal as refusal:
            complain(f"legion: {refusal.message}")
            code = refusal.exit_code
    return code


def _merge_all(arguments: Namespace) -> int:
    outcomes = send(folder_named(arguments.session), cmd.MergeAll(ssh_auth_sock=os.environ.get("SSH_AUTH_SOCK")))
    if arguments.json:
        say_json(outcomes)
    else:
        say(merged_text(outcomes))
    return 0 if all(outcome.merged for outcome in outcomes) else 1


def _mr(arguments: Namespace) -> None:
    folder = folder_named(arguments.session)
    if arguments.action == "list":
        from legion_tui.cli.show import list_mrs

        merging = [] if folder.engine_pid else [mr for mr in folder.view().mrs.values() if mr.status == "merging"]
        if merging:  # it was cut off, and only an engine can find out from git how it ended
            send(folder, cmd.ShowMr(merging[0].id, seen=False))
        return list_mrs(arguments)
    name = arguments.name
    agent = os.environ.get("SSH_AUTH_SOCK")
    if arguments.action == "show":
        review = send(folder, cmd.ShowMr(name))
        return say_json(review) if arguments.json else say(review_text(review))
    if arguments.action == "comment":
        place = _place(arguments.what) if arguments.what else None
        comments = send(folder, cmd.AddComment(name, arguments.message, place))
        return say(f"{plural(len(drafts(comments)), 'comment')} to send. `legion mr reject` sends the work back.")
    if arguments.action == "drop":
        return say(send(folder, _drop(folder, name, _place(arguments.what))))
    if arguments.action == "reword":
        if not (arguments.message and (arguments.what or "0").isdecimal()):
            raise BadSetup("Give the message, and in a plan the commit's number: legion mr reword NAME [N] -m TEXT")
        return say(send(folder, cmd.RewordMr(name, arguments.message, int(arguments.what or 0))))
    if arguments.action == "publish" and at_terminal():
        complain("Publishing… If it has to go on another commit than it began from, its checks run again first.")
    with_commits = tuple(arguments.with_commits.replace(",", " ").split())
    commands: dict[str, cmd.Command[str]] = {
        "merge": cmd.MergeMr(name, ssh_auth_sock=agent),
        "apply": cmd.ApplyMr(name),
        "update": cmd.UpdateMr(name),
        "review": cmd.ReviewMr(name),
        "pick": cmd.PickAttempt(name, arguments.what),
        "restore": cmd.RestoreToMr(name),
        "reject": cmd.RejectMr(name, arguments.message),
        "publish": cmd.PublishMr(
            name, ssh_auth_sock=agent, with_commits=with_commits, each=arguments.each, posts_answers=arguments.answers
        ),
        "sync": cmd.SyncMr(name, tells_apps=True),
    }
    return say(send(folder, commands[arguments.action]))


def _place(word: str) -> Place:
    lines = read_lines(word)
    if lines.first == 0:
        raise BadSetup("Lines are counted from 1.")
    return Place(os.path.normpath(lines.path), lines.first or 0, lines.last or 0)


def _drop(folder: Folder, name: str | None, place: Place) -> cmd.DropFromMr:
    """Lines name the hunks that hold them."""
    if not place.first:
        return cmd.DropFromMr(name, (Cut(place.path),))
    review = send(folder, cmd.ShowMr(name, seen=False))
    patch = read_patch(review.patch)
    file = patch.file_named(place.path)
    hunks: set[int] = set()
    for row in () if file is None else patch.span_of(file):
        if row not in hunks and place.first <= patch.rows[row].new <= place.last:
            hunks.update(patch.hunk_at(row))
    if not hunks:
        raise Refusal("INVALID_PARAMS", f"{review.mr.id} has no hunk at {place}.")
    return cmd.DropFromMr(name, patch.cuts(hunks))


def try_mr(arguments: Namespace) -> int:
    refuse_agents(os.getpid(), "That order")
    mr = send(folder_named(arguments.session), cmd.ShowMr(arguments.name, seen=False)).mr
    greet = complain if arguments.command else say  # a command's output is its own
    return asyncio.run(alone.try_alone(working_directory(), mr, arguments.command, greet, complain))


def check(arguments: Namespace) -> int:
    """The grade of the user's own work. It needs no session, and without --review no model."""
    if arguments.approve or arguments.review:
        refuse_agents(os.getpid(), "That order")
    command = cmd.CheckWork(arguments.ref, review=arguments.review)
    report = asyncio.run(alone.check_alone(working_directory(), arguments.approve, command))
    if arguments.json:
        say_json(report)
    else:
        say(report_text(report))
    return 0 if report.ok else 1


def gc(arguments: Namespace) -> None:
    doomed = folder_named(arguments.delete) if arguments.delete else None
    say("\n".join(asyncio.run(alone.tidy(working_directory(), doomed))) or "Nothing to remove.")


RUN: dict[str, Run] = {"stop": stop, "pause": pause, "diff": diff, "undo": undo, "redo": redo}
RUN |= {"mr": mr, "try": try_mr, "check": check, "gc": gc}
