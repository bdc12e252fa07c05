"""The private records behind worktrees, squads and merge requests."""

from typing import Literal

from msgspec import Struct, field

from legion_core.git.repository import Commit
from legion_core.protocol.evidence import Evidence
from legion_core.protocol.races import Race
from legion_core.protocol.records import Record


class Verdict(Struct, frozen=True):
    """A reviewer's."""

    ok: bool
    reason: str
    reviewer: str
    findings: str = ""  # all else that it said
    ruled_on: tuple[str, ...] = ()  # the changed tests that it was shown

    @property
    def in_full(self) -> str:
        return f"{self.reason}\n{self.findings}".strip()


class Rules(Struct, frozen=True):
    """What Legion does for a job once its author has finished."""

    review: bool = False  # it launches a reviewer, and sends failures and findings back
    max_reworks: int | None = None  # in place of maxReworks
    appeals: bool = False  # an objection does not stand until the files change: the next reviewer hears the answer
    task: str = ""  # what the reviewer judges against, in place of the job's goal

    @property
    def sends_back(self) -> bool:
        """Otherwise a failing check ends the job, and its parent decides."""
        return self.review or self.max_reworks is not None


class LastWord(Struct, frozen=True):
    """An author's verdict on these files, kept while it is asked for a test."""

    tree: str
    reason: str = ""
    text: str = ""


class Proof(Struct, frozen=True):
    """These commands passed on this tree."""

    tree: str
    commands: tuple[str, ...]


class Change(Struct, frozen=True):
    base: Commit
    commit: Commit


class Accepted(Struct, frozen=True):
    """A merge into the user's branch, or an apply, with what the job had until then."""

    step: int  # in the checkout's history
    base: Commit
    head: Commit | None
    needs_uncommitted: bool
    commit: str  # the MR's


class Drop(Struct, frozen=True):
    """Something that the user took out of a merge request."""

    what: str
    file: str  # the patch that puts it back
    excerpt: str = ""  # the start of that, if it is a part of a file


class Job(Record, tag="job", kw_only=True):
    """The work of a node that has a worktree of its own. Keyed like that node, and like its MR."""

    key: int
    name: str  # of its worktree's folder
    branch: str
    base: Commit
    head: Commit | None = None  # the user's commit beneath `base`, if that also holds their uncommitted work
    into: int  # the node whose worktree it merges into, or ROOT
    target: str | None  # that node's branch, or the user's; None for a detached HEAD
    since: int  # how many MRs had landed when it was cut
    cut: str = ""  # the commit that it was cut from, which `base` leaves when it is sent back
    goal: str
    state: Literal["new", "ready", "leaving", "gone"] = "new"  # of its worktree
    squash: bool = True  # false for a node that only gathers MRs: each keeps its commit
    withdrawn: bool = False  # its failure no longer counts
    dependencies: tuple[str, ...] = ()  # the user's folders of them, when its worktree was made
    kept: str = ""  # says where its worktree's ignored files went
    proof: Proof | None = None
    evidence: Evidence | None = None  # of the tree that last passed `verify`
    log: str = ""  # of its last verification
    fault_summary: str = ""  # of that too, as in "1 new failure: test_price"

    # Its way to an MR
    rules: Rules = Rules()
    refused: tuple[str, ...] = ()  # what the gate has sent back, by `Unwanted.key`
    answers: dict[str, bool] = field(default_factory=dict)  # whether the user let each of those through
    asked_for_test: bool = False
    last_word: LastWord | None = None
    objection: str = ""  # the findings that last sent it back

    # Its squad
    contract: str = ""  # as frozen
    contract_commands: tuple[str, ...] = ()
    reworks: int = 0
    was_sent_back: bool = False  # ever, by the checks, a reviewer, its parent or the user
    reruns: int = 0
    reminders: int = 0
    overdue: bool = False  # its parent has been told that this phase is slow
    failure: str = ""
    verifying: Commit | None = None
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # by `binding`

    # A race
    race: Race | None = None
    adopted: Commit | None = None  # the attempt's work that its worktree was last given
    is_attempt: bool = False  # it delivers to its race, and has no MR of its own

    # Its MR
    message: str = ""
    report: str = ""  # its author's whole last message, of which `message` is the start
    unfinished: tuple[str, ...] = ()  # a plan's tasks that it does not hold
    delivered: Change | None = None  # what its worktree gave
    alone: Change | None = None  # the same change without the user's uncommitted work, if it can do without
    offer_ref: str = ""  # keeps that from `git gc`, since its branch does not lead there
    change: Change | None = None  # what it offers: `alone` or else `delivered`, until a conflict is mediated
    left: str = ""  # the tree in its worktree when its author ended, if that may differ from `delivered`
    shown: str = ""  # the commit that the user last looked at, until they have merged or rejected it
    looked: Change | None = None  # the same, but it outlasts a rejection
    looked_before: Change | None = None  # and the author's version that they looked at before that
    drops: list[Drop] = field(default_factory=list)
    is_reworded: bool = False  # `message` is the user's own
    # On a gathering node's branch: the user's commits, which land as part of others, and their words for a message.
    drop_commits: list[str] = field(default_factory=list)
    edit_commits: list[str] = field(default_factory=list)
    rewordings: list[tuple[str, str]] = field(default_factory=list)
    pushed: list[str] = field(default_factory=list)  # the commits that publishing has made, which it may replace
    pulls: dict[str, str] = field(default_factory=dict)  # by branch, if each task is published as a pull request
    merged_pulls: list[str] = field(default_factory=list)  # those of them that were merged
    parts: int = 0  # how many there are. Later commits become part of them
    spread: dict[str, int] = field(default_factory=dict)  # for each of those, how many were merged when it was pushed
    described: dict[str, str] = field(default_factory=dict)  # what each pull request was last made to say, by address
    merged_as: str = ""  # what it offered when it last pushed to a pull request that was merged without later changes
    heard: list[str] = field(default_factory=list)  # the forge's comments and checks that have become comments here
    landing: str | None = None  # the commit that the target was last about to move to
    landing_on: str = ""  # and where it stood then
    accepted: Accepted | None = None  # for an undo to go back to
    helpers: dict[str, int] = field(default_factory=dict)  # mediators and reviewers at work, by purpose
    warned: list[tuple[int, str]] = field(default_factory=list)  # which writer was told of a conflict with whom

    # Sent back
    behind: bool = False  # it must take in what its target has gained
    moving_to: str | None = None  # the commit that does so, until its files match
    conflicts: tuple[str, ...] = ()


class Landed(Record, tag="landed", kw_only=True):
    """A merged MR, whose commands later ones must keep passing. Numbered from 0."""

    key: int
    into: int
    target: str | None
    commands: tuple[str, ...]
    subfolder: str = "."  # where they run
    terms: str
    author: str = ""  # its id
    onto: str = ""  # the target's commit before and after, if it moved
    commit: str = ""


class Reading(Record, tag="reading", kw_only=True):
    """A reviewer's assignment. Keyed like the reviewer."""

    key: int
    squad: int | None  # None: Legion asked for the review, and takes the verdict itself
    binding: str = ""  # what it was shown
    reminded: bool = False
    tests: tuple[str, ...] = ()  # the changed ones that it has yet to be asked about by name
