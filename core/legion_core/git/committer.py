"""Commits made as the user would make them."""

import os
import re
from pathlib import Path

from msgspec import Struct

from legion_core.git.program import LEGION, output_of
from legion_core.git.repository import Commit, Repository
from legion_core.protocol.errors import Refusal

_COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")


class Committer(Struct):
    """The user's identity and signing, and where their hooks are. It runs none: they run an agent's files."""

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

    async def identity(self) -> dict[str, str]:
        """The variables by which a git elsewhere commits in the same name."""
        variables: dict[str, str] = {}
        for role in ("AUTHOR", "COMMITTER"):
            name, email, _ = re.split(" ?<|>", await self.repository.git("var", f"GIT_{role}_IDENT", env=self.env))
            variables |= {f"GIT_{role}_NAME": name, f"GIT_{role}_EMAIL": email}
        return variables

    async def commit(self, tree: str, parent: str, message: str) -> Commit:
        args = ["commit-tree", *(["-S"] if self.signs else []), "-p", parent, tree]
        text = message.replace("\0", "")
        done = await self.repository.git.attempt(*args, input=text, env=self.env, timeout=self.timeout)
        if done.code and self.signs:
            cure = "Signing has no terminal here, so a key with a passphrase must be unlocked first."
            raise Refusal("COMMIT_FAILED", f"The commit was refused by signing:\n{output_of(done)}\n{cure}")
        if done.code:
            raise Refusal("COMMIT_FAILED", f"The commit was refused by git:\n{output_of(done)}")
        return Commit(done.stdout.decode().strip(), tree)
