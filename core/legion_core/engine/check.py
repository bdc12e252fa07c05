"""`legion check` and `/check`, as the engine sees them. The rest loads when one is asked for."""

from legion_core.protocol.commands import CheckWork
from legion_core.protocol.errors import Refusal
from legion_core.protocol.evidence import CheckReport, report_text
from legion_core.squads.feature import Squads
from legion_core.supervisor.feature import Feature


class Checks(Feature):
    """Grades the user's own work."""

    def __init__(self, squads: Squads) -> None:
        super().__init__(squads.supervisor)
        self._squads = squads
        self._failed = False
        self.commands = {CheckWork: self._check}
        self.slashes = {"check": self._slash}

    def failures(self) -> list[str]:
        return ["The work did not pass /check."] if self._failed else []

    async def _check(self, command: CheckWork) -> CheckReport:
        from legion_core.engine.users_work import check_work

        return await check_work(self._squads.pipeline, command)

    async def _slash(self, line: str) -> str:
        words = line.split()
        refs = [word for word in words if word != "--review"]
        if len(refs) > 1:
            raise Refusal("INVALID_PARAMS", "Name one branch or commit, or none: /check [REF] [--review].")
        report = await self._check(CheckWork(refs[0] if refs else None, review="--review" in words))
        self._failed = not report.ok
        return report_text(report)
