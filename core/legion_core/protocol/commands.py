"""Everything that a client can ask of an engine. `Command[R]` is answered with an R, or refused."""

from typing import Any, ClassVar, Generic, Literal, TypeVar

from msgspec import Struct

from legion_core.protocol.comments import Comment, Cut, Place
from legion_core.protocol.evidence import CheckReport, Evidence
from legion_core.protocol.messages import Image, Level, Message
from legion_core.protocol.permissions import Mode
from legion_core.protocol.races import Race
from legion_core.protocol.records import ROOT, ForeseenConflict, MergeRequest, Node, NodeName, PauseReason
from legion_core.protocol.slash import Slash

R = TypeVar("R")


class Command(Struct, Generic[R], tag=True, rename="camel", omit_defaults=True):
    user_only: ClassVar[bool] = True  # refused when it comes from a process that an agent started
    at_once: ClassVar[bool] = False  # answered without waiting for the disk, and so before any later command begins


class Query(Command[R]):
    """A command that changes nothing."""

    user_only: ClassVar[bool] = False


class Ping(Query[None]):
    """Only shows that the engine answers."""


class Attach(Query[None]):
    """Asks for a Snapshot, and every event after it. An attached client keeps the engine alive."""


class Watch(Query[None]):
    """Sets the nodes whose conversations this client is sent, each new one from a Transcript on."""

    nodes: list[int]


class Prompt(Command[str]):
    """A line as the user typed it: a message, `/command`, `!shell` or `@name text`. The answer is text to show."""

    text: str
    images: tuple[Image, ...] = ()
    follow_up: bool = False  # wait for the root to finish, rather than steer it
    piped: str = ""  # follows the text, and is outside data: it is never taken for a command
    typed: str | None = None  # the text less its long pastes, if it has any. Only this can name a file to attach


class Interrupt(Command[None]):
    """Esc."""


class Steer(Command[str]):
    """Steers a live node, or continues an ended one."""

    name: NodeName
    text: str


class Stop(Command[str]):
    name: NodeName | None = None  # None: every child of the root, and the root's own turn
    force: bool = False


class Dismiss(Command[str]):
    """Is done with a teammate. A release clears its context; a shutdown also frees its name."""

    name: NodeName
    how: Literal["release", "shutdown"]


class KeepNote(Command[None]):
    """What the app has shown after `place` of the root's messages, so that a later app shows it too."""

    place: int
    text: str
    level: str = "info"
    asked: str = ""


class ReadBackground(Query[str]):
    """The end of a background command's output."""

    key: str
    most: int = 64_000  # bytes


class StopBackground(Command[str]):
    key: str


class Pause(Command[None]):
    """Pauses the tree, and ends the engine."""

    keep_engine: bool = False


class AwaitQuiet(Query[None]):
    """Answered once nothing runs, and so the root has read every result; or once the tree has paused."""


class Resume(Command[None]):
    """Lets paused nodes go on."""


class Answer(Command[None]):
    question: int
    text: str


class SetCap(Command[str]):
    dollars: float


class SetMode(Command[str]):
    mode: Mode


class SetModel(Command[str]):
    model: str | None = None  # provider/id[:level]
    thinking: Level | None = None
    save: bool = False  # also as the user's default


class Compact(Command[str]):
    instructions: str = ""


class RootState(Struct):
    node: Node
    title: str  # the session's
    in_turn: bool  # rather than resting while its children work
    interrupted: bool  # its turn has been given up, and is yet to be closed
    result: str  # its last word
    messages: int
    context_from: int  # the first of them that the model still sees
    steering: list[str]  # what the user has sent, and it has yet to read
    follow_ups: list[str]
    steering_singly: bool
    follow_ups_singly: bool
    auto_compaction: bool


class ModelFacts(Struct, rename="camel"):
    """But for `levels`, as Pi describes a model."""

    id: str
    name: str
    api: str
    provider: str
    base_url: str
    reasoning: bool
    input: list[str]
    context_window: int
    max_tokens: int
    cost: dict[str, Any]
    levels: list[Level]  # of thinking


class ShellResult(Struct):
    output: str
    code: int | None
    truncated: bool


class Ending(Struct):
    """How a run with no screen came out."""

    root: Node
    paused: PauseReason | None
    spent: str
    way_on: str  # past the limit that was reached. Empty if the session will not be kept.
    failures: list[str]


class RunShell(Command[ShellResult]):
    """The user's own. The root reads its output with the next message, unless it is `unseen`."""

    command: str
    unseen: bool = False


class ClearQueue(Command[list[str]]):
    """Takes back what the user has sent, and the root has yet to read."""

    only_follow_ups: bool = False


class Configure(Command[None]):
    """For as long as this engine runs. None leaves a setting as it is."""

    steering_singly: bool | None = None  # the root reads such messages one at a time
    follow_ups_singly: bool | None = None
    auto_compaction: bool | None = None
    auto_retry: bool | None = None


class Rename(Command[str]):
    """The answer is the session's title as it was stored."""

    title: str


class Flush(Query[None]):
    """Answered after the events of all that has happened so far."""


class ShowRoot(Command[RootState]):
    at_once: ClassVar[bool] = True


class ReadMessages(Command[list[Message]]):
    """The root's whole transcript."""


class DescribeModels(Command[list[ModelFacts]]):
    at_once: ClassVar[bool] = True
    all: bool = False  # that are usable; otherwise the root's, if it has one
    enabled: bool = False  # only those that `enabledModels` matches


class ShowEnding(Command[Ending]):
    at_once: ClassVar[bool] = True
    again: str  # the shell command that goes on from a pause


class MergeAgreed(Command[list[str]]):
    """Merges what is still open, if `--merge` gave consent beforehand. A line for each."""


class Reload(Command[str]):
    """Reads the configuration again."""


class Choice(Struct):
    value: str
    detail: str = ""


class ListChoices(Query[list[Choice]]):
    of: Literal["models", "roles"]


class ListSlashes(Query[list[Slash]]):
    """The registry, with this project's skills, templates and personas."""


class Diff(Query[str]):
    """An agent's work so far, as a patch."""

    name: NodeName


class Undo(Command[str]):
    """Takes back the latest turn that changed the user's checkout; or, with `redo`, the latest undo."""

    redo: bool = False
    skip_overlaps: bool = False  # leave the files in which later edits overlap, rather than refuse
    unsure_too: bool = False  # also take back those that the user may have saved during a command


class FilesRestored(Command[None]):
    """From another session in the same checkout, after an undo, a redo or a rewind there."""

    report: str


class TurnSummary(Struct):
    """An agent's work from one message that it was given to the next."""

    position: int  # of that message in its transcript
    at: float
    title: str
    files: int  # that it changed, with its children
    has_changes: bool = False  # also of what no diff shows, such as a commit or an empty folder


class ListTurns(Query[list[TurnSummary]]):
    """Oldest first."""

    name: NodeName = ROOT


class Changes(Query[str]):
    """What an agent and its children changed where it works, as a patch with no edit of the user's in it."""

    name: NodeName = ROOT
    turn: int | Literal["latest", "all"] = "all"  # a number is a turn's position


class Rewound(Struct):
    report: str
    text: str  # for the input: the message that began the turn, if the conversation went back


class Rewind(Command[Rewound]):
    """Goes back to before the turn at `position`."""

    name: NodeName
    position: int
    files: bool = True
    conversation: bool = True
    skip_overlaps: bool = False
    unsure_too: bool = False


class Forked(Struct):
    session: str
    text: str  # of the message at `position`


class Fork(Command[Forked]):
    """Makes a new session with the root's conversation, which the client may then open. No file changes."""

    position: int | None = None  # of the first turn to leave out; None: the whole conversation


class CheckWork(Command[CheckReport]):
    """Runs the project's checks on the user's own work, and grades it."""

    ref: str | None = None  # None: what is uncommitted, or else the present branch
    review: bool = False
    grade: bool = True  # otherwise the checks are only run, on the files as they stand


class Review(Struct):
    """All that a person needs to judge a merge request."""

    mr: MergeRequest
    message: str
    patch: str
    contract: str
    verdict: str
    log: str
    evidence: Evidence | None = None
    findings: str = ""  # all that the reviewer said besides its verdict, even if that was ok
    report: str = ""  # the author's whole last message; `message` is the part that goes into the commit
    edited: tuple[str, ...] = ()  # the files that the user has changed in its worktree since
    conflicts: tuple[ForeseenConflict, ...] = ()
    race: Race | None = None
    comments: list[Comment] = []
    since: str | None = None  # what has changed since the version that the user looked at before, if there was one
    worktree: str = ""
    dropped: tuple[str, ...] = ()  # what the user has taken out of it
    commits: tuple[str, ...] = ()  # the messages of a plan's, each of which lands by itself


class ShowMr(Query[Review]):
    name: NodeName | None = None  # None: the only one that is open
    seen: bool = True  # whether the user is looking, so that their next merge is of this commit


class AddComment(Command[list[Comment]]):
    """A draft, which goes to the author with the next `RejectMr`. The answer is all of that merge request's."""

    name: NodeName | None
    text: str
    place: Place | None = None
    commit: str = ""  # in which `place` is counted, if the merge request may have changed since it was shown
    quote: str = ""
    token: str = ""  # if it was being typed under one


class KeepTyping(Command[list[Comment]]):
    """What has been typed so far, so that it outlasts a crash. With no place it is a note, or the like."""

    name: NodeName
    which: int | str  # a comment's key, or a token
    text: str
    place: Place | None = None
    commit: str = ""
    quote: str = ""


class EditComment(Command[list[Comment]]):
    name: NodeName
    key: int
    text: str  # with none, it is deleted


class PickAttempt(Command[str]):
    """Makes a race's merge request hold another of its attempts."""

    name: NodeName | None
    attempt: str


class MergeMr(Command[str]):
    """Sending this is consent."""

    name: NodeName | None = None
    commit: str | None = None  # what the user was shown; refused if the MR has moved on
    ssh_auth_sock: str | None = None  # the client's, since the engine's may be from an SSH login that has ended


class MergeOutcome(Struct):
    id: str
    merged: bool
    text: str


class MergeAll(Command[list[MergeOutcome]]):
    """Sending this is consent, to each of them."""

    commits: dict[str, str] | None = None  # by id, as the user was shown them. None: all that are open for their branch
    ssh_auth_sock: str | None = None


class UpdateMr(Command[str]):
    """Takes in the user's edits to its worktree, and checks them."""

    name: NodeName | None = None


class DropFromMr(Command[str]):
    """Takes these out of it, if the rest passes its checks."""

    name: NodeName | None
    cuts: tuple[Cut, ...]
    commit: str | None = None  # what the user was shown, as for a merge


class RestoreToMr(Command[str]):
    """Puts back what was last dropped."""

    name: NodeName | None = None
    discards_edits: bool = False  # instead: those of the user's in its worktree that it has not taken in


class RewordMr(Command[str]):
    name: NodeName | None
    message: str
    number: int = 0  # of one of a plan's commits, from 1; otherwise it is the merge request's own message


class ReviewMr(Command[str]):
    """Has a new reviewer judge it as it now is."""

    name: NodeName | None = None


class ApplyMr(Command[str]):
    """Puts its change into the user's working files, with no commit. Sending this is consent."""

    name: NodeName | None = None
    commit: str | None = None  # what the user was shown, as for a merge


class RejectMr(Command[str]):
    name: NodeName | None = None
    message: str = ""  # with one, or with comments to send, the work goes back to its author


class PublishMr(Command[str]):
    name: NodeName | None = None
    commit: str | None = None  # what the user was shown, as for a merge
    ssh_auth_sock: str | None = None
    with_commits: tuple[str, ...] = ()  # the user's own unpushed commits that they agree to push too
    each: bool = False  # a pull request for each of a plan's tasks
    posts_answers: bool = False  # its author's, to the reviewers there


class SyncMr(Command[str]):
    """Follows its pull request now; with no name, those of all."""

    name: NodeName | None = None
    tells_apps: bool = False  # it comes from a shell, so no app would hear the answer
