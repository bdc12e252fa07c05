"""The runs that grading one change has asked for, and what they have shown so far."""

from collections.abc import Iterable

from msgspec.structs import replace

from legion_core.evidence import baseline
from legion_core.evidence.breaking import mark_of
from legion_core.evidence.comparing import NO_TEST, Rule, Trial
from legion_core.evidence.results import Batch, Finding, Result
from legion_core.evidence.variants import Facts
from legion_core.protocol.evidence import CheckLine, Evidence

PATIENCE = 30  # seconds, beyond three times a check's own, for a variant: broken code often hangs

Names = tuple[str, ...]
Ran = tuple[Result, ...]  # for each check of a batch
Pairs = list[tuple[Finding, Result]]  # how a check did on the change, and on a variant


def line_of(finding: Finding) -> CheckLine:
    state = "no-answer" if finding.summary == NO_TEST and finding.state == "passed" else finding.state
    check = finding.check
    seconds = round(finding.seconds, 2)
    return CheckLine(check.command, state, finding.summary, seconds, check.project, finding.result.skips, finding.fault)


class Runs:
    """What both of grading's questions go by, so that neither repeats a run of the other's."""

    def __init__(self, facts: Facts, findings: tuple[Finding, ...]) -> None:
        self.facts = facts
        self.findings = findings
        self._project = tuple(finding for finding in findings if finding.check.project)
        # With no checks of the project's, a model's command that runs its tests stands in for them.
        self.suites = self._project or tuple(finding for finding in findings if finding.result.passes)
        has_tests = facts.has_tests or any(finding.result.passes for finding in self._project)
        self.only_tests_count = has_tests and facts.source
        self.witnesses = self.suites if self.only_tests_count else findings
        self.unseen = facts.functions  # those that no test has yet been seen to reach
        self.made: dict[Trial, Ran] = {}
        self.base: Ran = ()  # of the suites, once it is known of all the tests that may be mended
        self.reaching: Names | None = None  # the names of all the tests that reach the change, once known
        self.helpers: Names = ()  # what old tests were seen to need
        self.counts: set[str] = set()  # what stands for lost tests, where a runner only counts them
        self.broken_runs = 0
        self.whole_runs = 0  # but for the base's, which are kept
        self.evidence = Evidence(
            "untested",
            "",
            checks=tuple(map(line_of, findings)),
            added=facts.added_files,
            changed=facts.changed_files,
            removed=facts.removed_files,
            already_failing=tuple(test for finding in findings for test in finding.already_failing),
            flaky=tuple(test for finding in findings for test in finding.flaky),
            walls=tuple(dict.fromkeys(finding.wall for finding in findings if finding.wall)),
        )

    def batch(self, wanted: tuple[Finding, ...], only: Names = (), fail_fast: bool = False) -> Batch:
        """With the checks before those wanted, which may build what they need."""
        findings = self.findings[: self.findings.index(wanted[-1]) + 1]
        if not all(finding.result.narrowable for finding in findings if finding.result.passes):
            only = ()
        if not any(finding.result.narrowable for finding in findings):
            only = ()
        if self.facts.manifests and any(finding.result.deselected for finding in findings):
            only = ()  # the change may be what deselects them, and they would be taken for those left out
        seconds = PATIENCE + 3 * max(finding.seconds for finding in findings)
        return Batch(tuple(finding.check for finding in findings), only=only, fail_fast=fail_fast, seconds=seconds)

    def paired(self, wanted: tuple[Finding, ...], results: Ran) -> Pairs:
        return [(one, result) for one, result in zip(self.findings, results, strict=False) if one in wanted]

    def base_batch(self) -> Batch:
        return replace(self.batch(self.suites), seconds=None)

    def whole(self) -> Ran:
        """How the whole change did in the checks of that batch."""
        return tuple(finding.result for finding in self.findings[: len(self.base_batch().checks)])

    def once(self, trial: Trial) -> Rule[Ran]:
        if trial not in self.made:
            self.made[trial] = yield trial
            self.whole_runs += trial.variant != "base" and not trial.batch.only
            self.broken_runs += trial.variant == "broken"
        return self.made[trial]

    def new_tests(self) -> Trial:
        only = self.facts.only and baseline.to_run(self.facts.only, self.whole())
        return Trial("new-tests", self.batch(self.witnesses, only))

    def not_flaky(self, tests: Iterable[str]) -> Names:
        return tuple(test for test in dict.fromkeys(tests) if test not in self.evidence.flaky)

    def whole_break(self) -> Batch:
        one_failure_will_do = not self.evidence.already_failing and len(self.facts.functions) <= 1
        return self.batch(self.witnesses, fail_fast=one_failure_will_do)

    def broken(self, batch: Batch, functions: Names = ()) -> Rule[Pairs]:
        results = yield from self.once(Trial("broken", replace(batch, terse=True), functions=functions))
        pairs = self.paired(self.witnesses, results)
        marks = {mark for finding, result in pairs if is_worse(result, finding.result) for mark in result.marks}
        self.unseen = tuple(function for function in self.unseen if mark_of(function) not in marks)
        is_complete = all(result.ok or (result.failures and not result.stopped) for _, result in pairs)
        if pairs and is_complete and not batch.only and not functions:
            self.reaching = baseline.names_of(test for _, result in pairs for test in result.failures)
        return pairs


def failing(pairs: Pairs) -> Names:
    """The tests that fail on a variant, and pass on the change."""
    tests = (test for finding, result in pairs for test in result.named("failed") if finding.result.passed(test))
    return tuple(dict.fromkeys(tests))


def is_worse(variant: Result, whole: Result) -> bool:
    """Whether a check that ran on a variant failed there, for more than what fails on the change."""
    if variant.code is None or variant.ok or (variant.empty and variant.narrowable and not variant.failures):
        return False
    return whole.ok or not variant.failures or not set(variant.failures) <= set(whole.failures)
