"""What a confined process may do with each path. Mounts, Landlock and Seatbelt each enforce these same rules."""

import os
from typing import Literal

from msgspec import Struct

# "copy" is copy on write: changes stay in the workspace. Only mounts can give that, and without them it is "read".
PathAccess = Literal["write", "copy", "read", "none"]


class Rule(Struct, frozen=True):
    """Access to a path and all below it. The rest is for mounts alone."""

    access: PathAccess
    source: str = ""  # what is shown at the path, if that is not what the machine has there
    changes: str = ""  # the folder that keeps what is written to a "copy"
    inherited: str = ""  # another workspace's `changes`, which show through
    otherwise: str = ""  # the folder that is shown, writable, if no "copy" can be made
    sockets: bool = True  # whether those in a writable folder can be reached
    sealed: bool = False  # it looks as it did, so that git finds no change, but cannot be opened
    deleted: bool = False  # from the "copy" that it lies in, where a mount would be in an install's way
    link: bool = False  # the path is a link to `source`


Rules = dict[str, Rule]  # by resolved path. The most specific one decides, and where there is none all is read-only.

WRITE = Rule("write")
READ = Rule("read")
NONE = Rule("none")
SEALED = Rule("none", sealed=True)
DELETED = Rule("none", deleted=True)


def access_to(path: str, rules: Rules) -> PathAccess:
    while path not in rules and (folder := os.path.dirname(path)) != path:
        path = folder
    return rules.get(path, READ).access


def outermost_first(rules: Rules) -> Rules:
    return dict(sorted(rules.items(), key=lambda rule: len(rule[0])))
