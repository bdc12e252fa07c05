"""The tool and the commands by which a parent, or the user, handles merge requests."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from legion_core.protocol import commands
from legion_core.protocol.comments import Comment, unposted
from legion_core.protocol.describe import plural
from legion_core.protocol.describe_mr import mr_listing, review_text
from legion_core.protocol.errors import Refusal
from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.squads.feature import Squads
from legion_core.supervisor.arguments import refuse_ignored
from legion_core.supervisor.feature import Call, Draft, Feature, tree_tool

if TYPE_CHECKING:
    from legion_core.squads.following import Following
    from legion_core.squads.pipeline import Pipeline

PATCH_FOR_MODELS = 40_000  # characters

MR = (
    "Your children's merge requests. merge verifies and lands one, mediating conflicts, and retries one that failed; "
    "the user's branch needs their consent. reject with a `message` sends it back to its author."
)
_TAKES = {"list": (), "show": ("name",), "merge": ("name",), "reject": ("name", "message")}


class Handle(Arguments):
    action: Literal["list", "show", "merge", "reject"]
    name: Annotated[str, Meta(description="The child")] | None = None
    message: str = ""


class MrCommands(Feature):
    """Each is handed to the pipeline, which loads when a first worktree is wanted."""

    def __init__(self, squads: Squads) -> None:
        super().__init__(squads.supervisor)
        self._squads = squads
        self.tools = {"legion_mr": tree_tool("legion_mr", MR, Handle, self._handle)}
        self.commands = {
            commands.Diff: self._diff,
            commands.ShowMr: self._show,
            commands.AddComment: self._add_comment,
            commands.EditComment: self._edit_comment,
            commands.KeepTyping: self._keep_typing,
            commands.RewordMr: self._reword,
            commands.ReviewMr: self._review,
            commands.MergeMr: self._merge,
            commands.MergeAll: self._merge_all,
            commands.ApplyMr: self._apply,
            commands.UpdateMr: self._update,
            commands.DropFromMr: self._drop,
            commands.RestoreToMr: self._restore,
            commands.RejectMr: self._reject,
            commands.PublishMr: self._publish,
            commands.SyncMr: self._sync,
        }
        self.slashes = {"mr": self._slash_mr, "diff": self._slash_diff}

    @property
    def pipeline(self) -> "Pipeline":
        return self._squads.pipeline

    @cached_property
    def _following(self) -> "Following":
        from legion_core.squads.following import Following

        return Following(self.pipeline)

    async def restore(self) -> None:
        if self._squads.part and any(mr.url for mr in self.pipeline.jobs.mrs.values()):
            self._following.start()

    def offer(self, draft: Draft) -> list[str]:
        return ["legion_mr"] if draft.launches and not draft.launch.bare else []

    async def _handle(self, call: Call, given: Handle) -> ToolResult:
        refuse_ignored(given, given.action, _TAKES[given.action])
        requests = self.pipeline.requests
        if given.action == "list":
            return answer(mr_listing(requests.of(call.node)))
        if given.action == "reject":
            return answer(requests.reject(given.name, given.message, call.node))
        job = requests.find(given.name, call.node) if call.memo is None else self.pipeline.jobs.all[call.memo]
        if given.action == "show":
            review = await requests.show(job)
            if len(review.patch) > PATCH_FOR_MODELS:
                whole = f"git diff {review.mr.base[:12]} {review.mr.commit[:12]}"
                review.patch = f"{review.patch[:PATCH_FOR_MODELS]}\n[cut here: `{whole}` has all of it]"
            return answer(review_text(review))
        call.remember(job.key)
        self.supervisor.block(call.node)
        return answer(await self.pipeline.consent.merge_for_parent(job, call.node), nodes=[job.key])

    # Commands

    async def _diff(self, command: commands.Diff) -> str:
        node = self.tree.find(command.name)
        snapshots = self.supervisor.snapshots
        if snapshots.top_of(node) == snapshots.project:
            return await snapshots.patch(node, await snapshots.changes(node))
        return await self.pipeline.requests.diff(node)

    async def _show(self, command: commands.ShowMr) -> commands.Review:
        requests = self.pipeline.requests
        return await (requests.show_user(command.name) if command.seen else requests.show(requests.find(command.name)))

    async def _add_comment(self, command: commands.AddComment) -> list[Comment]:
        job = self.pipeline.requests.find(command.name)
        comments = self.pipeline.comments
        await comments.add(job, command.text, command.place, command.commit, command.quote, token=command.token)
        return await comments.follow(job)

    async def _edit_comment(self, command: commands.EditComment) -> list[Comment]:
        job = self.pipeline.requests.find(command.name)
        self.pipeline.comments.edit(job, command.key, command.text)
        return await self.pipeline.comments.follow(job)

    async def _keep_typing(self, command: commands.KeepTyping) -> list[Comment]:
        job = self.pipeline.requests.find(command.name)
        self.pipeline.comments.keep_typing(job, command)
        return await self.pipeline.comments.follow(job)

    async def _reword(self, command: commands.RewordMr) -> str:
        return await self.pipeline.requests.reword(command)

    async def _review(self, command: commands.ReviewMr) -> str:
        return await self.pipeline.requests.review_again(command.name)

    async def _merge(self, command: commands.MergeMr) -> str:
        from legion_core.merging.queue import Order

        consent = self.pipeline.consent
        job, commit = await consent.agreed(command.name, command.commit)
        return await consent.merge_for_user(job, Order(consent=commit, ssh_auth_sock=command.ssh_auth_sock))

    async def _merge_all(self, command: commands.MergeAll) -> list[commands.MergeOutcome]:
        return await self.pipeline.consent.merge_listed(command)

    async def _apply(self, command: commands.ApplyMr) -> str:
        job, _ = await self.pipeline.consent.agreed(command.name, command.commit)
        return await self.pipeline.consent.apply_for_user(job)

    async def _update(self, command: commands.UpdateMr) -> str:
        return await self.pipeline.requests.update(command.name, self.pipeline.delivery.update)

    async def _drop(self, command: commands.DropFromMr) -> str:
        from legion_core.squads.dropping import drop

        return await drop(self.pipeline, command)

    async def _restore(self, command: commands.RestoreToMr) -> str:
        from legion_core.squads.dropping import discard_edits, restore

        return await (discard_edits if command.discards_edits else restore)(self.pipeline, command.name)

    async def _reject(self, command: commands.RejectMr) -> str:
        with suppress(Refusal):  # a squad that failed has no merge request
            await self.pipeline.comments.follow(self.pipeline.requests.find(command.name))
        return self.pipeline.requests.reject(command.name, command.message)

    async def _publish(self, command: commands.PublishMr) -> str:
        from legion_core.merging.answers import post_answers
        from legion_core.merging.publishing import publish

        job, _ = await self.pipeline.consent.agreed(command.name, command.commit)
        pipeline = self.pipeline
        text = await publish(
            pipeline.jobs, pipeline.merging, job, command.ssh_auth_sock, command.with_commits, command.each
        )
        self._following.start()
        comments = pipeline.comments.of(job)
        if command.posts_answers:
            return f"{text}\n{await post_answers(pipeline.jobs, job, comments)}"
        if due := unposted(comments):
            return f"{text}\nNot posted: {plural(len(due), 'answer')} to reviewers. `--answers`, or p in /mr, posts."
        return text

    async def _sync(self, command: commands.SyncMr) -> str:
        return await self._following.sync(command.name, tells_apps=command.tells_apps)

    async def _slash_mr(self, name: str) -> str:
        if name:
            return review_text(await self._show(commands.ShowMr(name)))
        return mr_listing(self.pipeline.requests.of(None))

    async def _slash_diff(self, name: str) -> str:
        nothing = "It has changed nothing." if name else "No agent has changed your checkout in this session."
        return await self._diff(commands.Diff(name or "root")) or nothing
