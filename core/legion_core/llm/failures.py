"""Reads what a provider says has gone wrong, and decides what kind of failure it is."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec

from legion_core.config.chatgpt import USAGE_PAGE
from legion_core.config.model import Credentials
from legion_core.llm.codec import Mender, dumps

# Beside ModelError's kinds: `transient` passes with time; `useless` is a whole reply with nothing usable in it, which
# is paid for and so is retried only twice; `unreachable` is a connection that could not be made; `blind` is a model
# that turns out to take no images; `stale` is earlier reasoning that the provider will not take back.
Kind = Literal["refused", "overflow", "exhausted", "transient", "useless", "unreachable", "blind", "stale"]

_MAX_WORDS = 2000
# Patterns are compiled on first use: most runs meet no failure.
_OVERFLOW = (
    r"(?i)(prompt|input)( is)? too long|context[ _](length|window|size)[ _](has been )?exceed|request_too_large"
    r"|(exceeds?|(long|great)er than) [\w' ]{0,30}(context (length|window|size|limit)|input length|token limit)"
    r"|maximum (context|prompt) length|input token count.{0,40}exceeds|reduce the length of the messages"
    r"|exceeded model token limit|prompt exceeds max length|range of input length|`inputs` tokens \+"
    r"|request payload size exceeds"
)
_NO_IMAGES = (
    r"(?i)image inputs? (is|are) not supported|(not|that) support (image input|vision|multimodal)"
    r"|not a multimodal model|unknown variant `image_url`|image_url is only supported"
)
_SPENT = (  # money, or a quota that does not come back within minutes
    r"(?i)insufficient[_ ](quota|balance|credits)|spend(ing)?[ _](limit|cap)|credit balance is too low"
    r"|specified .{0,10}API usage limits|used all available credits|credits are depleted|key limit exceeded"
    r"|budget[_ ](has been )?exceeded|usage_limit_exceeded|\blimit: 0\b|n't have any credits"
    r'|"quotaId":"\w*PerDay|free-models-per-day|too many tokens per day'
)
_MISSPOKEN = r"tool_use_failed|output_parse_failed"  # Groq could not parse what the model wrote
_OVER_A_MINUTES_WORTH = r"(?i)request too large.{0,200}tokens per min"
_STALE = r"(?i)invalid_encrypted_content|invalid `?signature`? in|thought[ _]signature|blocks .{0,40}cannot be modified"
# An error inside a stream has no status of its own, only a name.
_STATUS_BY_NAME = (
    (429, r"rate_limit|resource_exhausted|insufficient_quota"),
    (401, r"authentication|invalid_api_key"),
    (403, r"permission|billing"),
    (404, r"not_found"),
    (400, r"invalid_(request|prompt|argument)|image|content_filter|policy|residency"),
)


class Failure(Exception):
    """One attempt failed. Its words may still hold a key."""

    def __init__(self, kind: Kind, words: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(words)
        self.kind = kind
        self.words = words
        self.status = status
        self.wait = wait
        self.body = ""  # all of the provider's error, with its codes


def declined(reason: str) -> Failure:
    return Failure("refused", f"the model declined to answer: {reason}")


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    if 300 <= status < 400:
        return Failure("refused", f"{status}: redirected to {headers.get('Location')}; correct the provider's baseUrl")
    failure = from_error(_parsed(body), status)
    failure.wait = _retry_after(headers) or failure.wait
    return failure


def from_stray(body: bytes) -> Failure:
    """For a successful response that held something other than events."""
    parsed = _parsed(body)
    if isinstance(parsed, dict) and parsed.get("error"):
        return from_error(parsed)
    cure = "check the provider's baseUrl and api"
    return Failure("useless", f"the reply is not an event stream; {cure}: {_text(parsed)}")


def from_error(error: Any, status: int | None = None) -> Failure:
    """`error` is a response's body, or, with no `status`, an error from inside a stream."""
    whole = _text(error)
    fields = _innermost(error)
    words = _text(fields.get("message") or fields.get("detail") or fields.get("error") or error) or "(no body)"
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's upstream
        words += f": {_text(metadata['raw'])}"
    status = status or _status_in(fields)
    delay = re.search(r'"retryDelay":"(\d+(?:\.\d+)?)s"', whole)  # Google's Retry-After
    if "subscription_sharing_usage_limit_exceeded" in whole:
        words += f" Manage usage at {USAGE_PAGE}"
    failure = Failure(_kind(status, whole), f"{status}: {words}" if status else words, status)
    failure.wait = float(delay[1]) if delay else None
    failure.body = whole
    return failure


def masked(words: str, credentials: Credentials) -> str:
    """Providers quote a wrong key back, and a URL may hold a password."""
    in_headers = [word for value in credentials.headers.values() for word in value.split()]
    for secret in (credentials.key or "", *in_headers, *credentials.masked):
        if len(secret.strip()) >= 8:  # anything shorter is a placeholder, or an ordinary word
            words = words.replace(secret.strip(), "***")
    return " ".join(re.sub(r"//[^/@\s]+@", "//***@", words).split())[:_MAX_WORDS]


def _kind(status: int | None, whole: str) -> Kind:
    if re.search(_MISSPOKEN, whole):  # first, since the error quotes the model, which may have said anything
        return "useless"
    if "in_flight_budget_exhausted" in whole:  # OpenRouter's 402, until other calls have ended
        return "transient"
    if status == 402 or re.search(_SPENT, whole):  # it may be a 429, but no wait cures it
        return "exhausted"
    if status == 429:  # whatever else it says of tokens
        return "overflow" if re.search(_OVER_A_MINUTES_WORTH, whole) else "transient"
    if status == 400 and re.search(_STALE, whole):
        return "stale"
    if re.search(_NO_IMAGES, whole):  # llama.cpp says so with a 500
        return "blind"
    if status == 413 or re.search(_OVERFLOW, whole):
        return "overflow"
    return "transient" if status is None or status == 408 or status >= 500 else "refused"


def _parsed(body: bytes) -> Any:
    try:
        return Mender().decode(msgspec.json.Decoder(), body)
    except (msgspec.DecodeError, RecursionError):
        return body.decode(errors="replace").strip()


def _text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def _innermost(error: Any) -> dict[str, Any]:
    if isinstance(error, list) and error:
        return _innermost(error[0])
    if not isinstance(error, dict):
        return {}
    return _innermost(error.get("error")) or error


def _status_in(fields: dict[str, Any]) -> int | None:
    labels = [str(fields.get(key)).lower() for key in ("code", "status", "status_code", "type")]
    stated = next((int(label) for label in labels if re.fullmatch(r"[45]\d\d", label)), None)
    return stated or next((status for status, name in _STATUS_BY_NAME if re.search(name, " ".join(labels))), None)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("Retry-After-Ms", 0.001), ("Retry-After", 1.0)):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value):
            return float(value) * unit
    if "Retry-After" not in headers:
        return None
    from email.utils import mktime_tz, parsedate_tz

    with suppress(OverflowError, ValueError):
        if date := parsedate_tz(headers["Retry-After"]):
            return max(0, mktime_tz(date) - time.time())
    return None
