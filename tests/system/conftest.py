from tests.system.support import owner, shell, work, workspace  # noqa: F401
