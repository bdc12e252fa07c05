"""Commits made as the user would make them."""

import os
from pathlib import Path

from msgspec import Struct

from legion_core.git.program import LEGION, output_of
from legion_core.git.repository import Commit, Repository
from legion_core.git.worktree import Worktree
from legion_core.protocol.errors import Refusal

_COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")


class Committer(Struct):
    """The user's identity, signing and hooks."""

    repository: Repository
    env: dict[str, str]
    signs: bool
    hooks: str | None  # their folder, if any would run
    timeout: float

    @classmethod
    async def of(cls, repository: Repository, ssh_auth_sock: str | None, timeout: float) -> "Committer":
        git = repository.git
        env = {"SSH_AUTH_SOCK": ssh_auth_sock} if ssh_auth_sock else {}
        if await git.ask("var", "GIT_COMMITTER_IDENT") is None:
            env |= LEGION
        signs = await git.ask("config", "--type=bool", "commit.gpgsign") == "true"
        found = await git.attempt("rev-parse", "--path-format=absolute", "--git-path", "hooks", hooks=None)
        folder = os.fsdecode(found.stdout).removesuffix("\n")
        hooked = any(os.access(Path(folder, name), os.X_OK) for name in _COMMIT_HOOKS)
        hooked = hooked or await git.ask("config", "--get-regexp", r"^hook\..*\.event$") is not None
        return cls(repository, env, signs, folder if hooked else None, timeout)

    async def commit(self, tree: str, parent: str, message: str, checkout: Worktree) -> Commit:
        """Hooks need files, so with `hooks` the scratch `checkout` must exist, and hold `tree`."""
        message = message.replace("\0", "")
        if self.hooks is None:
            git, args = self.repository.git, ["commit-tree", *["-S"] * self.signs, "-p", parent, tree]
        else:
            git, args = checkout.git, ["commit", "--quiet", "--allow-empty", "--cleanup=whitespace", "--file=-"]
            await git("update-ref", "--no-deref", "HEAD", parent, env=LEGION)
        env = self.env | {"GIT_EDITOR": ":"}
        done = await git.attempt(*args, input=message, env=env, hooks=self.hooks or os.devnull, timeout=self.timeout)
        if done.code:
            cause = " or ".join(["a hook"] * bool(self.hooks) + ["signing"] * self.signs) or "git"
            cure = "\nSigning has no terminal here, so a key with a passphrase must be unlocked first." * self.signs
            raise Refusal("COMMIT_FAILED", f"The commit was refused by {cause}:\n{output_of(done)}{cure}")
        if self.hooks is None:
            return Commit(done.stdout.decode().strip(), tree)
        made, made_tree, made_on = (await git("rev-parse", "HEAD", "HEAD^{tree}", "HEAD^", "--")).split("\n")[:3]
        if (made_tree, made_on) != (tree, parent) or await checkout.edited():
            files = await git("diff", "--name-only", "--ignore-submodules=dirty", tree, "--") or "the commit"
            raise Refusal("COMMIT_FAILED", f"A hook changed what was verified:\n{files}\n{output_of(done)}".strip())
        return Commit(made, tree)
