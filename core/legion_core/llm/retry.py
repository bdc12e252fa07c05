"""When to try again, and when to give up."""

from legion_core.config.settings import RetrySettings
from legion_core.llm.failures import Failure

PATIENCE = 15 * 60.0
_USELESS_IN_A_ROW = 3


def _seconds(milliseconds: float | None, default: float) -> float:
    return default if milliseconds is None else milliseconds / 1000


def stall_limit(settings: RetrySettings) -> float:
    """How long a provider may send nothing."""
    return _seconds(settings.provider.timeout_ms, 300) or float(1 << 30)


def longest_hold(settings: RetrySettings) -> float:
    """The longest Retry-After that is worth waiting for."""
    return _seconds(settings.provider.max_retry_delay_ms, PATIENCE) or float("inf")


class Backoff:
    def __init__(self, settings: RetrySettings) -> None:
        self.failures = 0
        self._settings = settings
        self._useless = 0
        self._spent = 0.0

    def after(self, failure: Failure, took: float) -> float | None:
        """The delay before the next attempt, or None to give up. `took` is how long the failed one ran."""
        settings = self._settings
        self.failures += 1
        self._useless = self._useless + 1 if failure.kind == "useless" else 0
        asked = failure.wait or 0
        if settings.enabled is False or self._useless == _USELESS_IN_A_ROW or asked > longest_hold(settings):
            return None
        if self.failures > 1:  # a long reply that breaks near its end has earned its retries too
            self._spent += took
        if self._spent >= PATIENCE if settings.max_retries is None else self.failures > settings.max_retries:
            return None
        doubled = _seconds(settings.base_delay_ms, 1) * 2.0 ** min(self.failures - 1, 30)
        delay = max(min(doubled, _seconds(settings.max_agent_delay_ms, 60)) * _between(0.75, 1), spread(asked))
        self._spent += delay
        return delay


def spread(wait: float) -> float:
    """A little longer, so that agents who were told the same time do not all come back at once."""
    return wait + _between(0, min(wait / 4, 5))


def _between(least: float, most: float) -> float:
    from random import uniform

    return uniform(least, most)
