"""What a file is to the checks, by its path."""

import re
from typing import Literal

from legion_core.evidence.syntax import language_of

# test: holds tests. support: all else that belongs to them, such as fixtures, snapshots and a runner's configuration.
# manifest: says how the project is built, and may also configure its tests.
Kind = Literal["test", "support", "manifest", "source", "prose", "data"]

_TEST_NAME = re.compile(
    r"(^|/)(test_[^/]*|tests?\.\w+|[^/]*(_tests?|_spec|[.-]test|\.spec|\.test-d)\.\w+"
    r"|[^/]*(Tests?|IT)\.(java|kt|cs|php))$"
)
_TEST_FOLDER = re.compile(
    r"(^|/)(tests?|test[-_]?(data|utils?|helpers?)|__(tests|snapshots|mocks|fixtures)__)/|^(testing|spec|t|e2e)/"
)
_TEST_AID = re.compile(
    r"(?i)(^|/)(test-?(utils?|helpers?|setup)|setup-?tests|(site|user)customize)\.\w+$|\.(snap|golden|bats|feature|approved\.\w+)$"
)
_RUNNER_FILE = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py|\.mocharc[^/]*|\.taprc|\.rspec|nextest\.toml"
    r"|(jest|vitest|ava|karma|playwright)\.(config|conf|setup|workspace)\.[^/]+|phpunit\.xml[^/]*|run[-_]?tests?[^/]*)$"
)
_MANIFEST = re.compile(
    r"(^|/)(pyproject\.toml|setup\.cfg|package\.json|Cargo\.toml|go\.(mod|sum)|pom\.xml|(GNUm|M|m)akefile|Gemfile"
    r"|(build|settings)\.gradle(\.kts)?|CMakeLists\.txt|vite\.config\.\w+|requirements[^/]*\.txt"
    r"|[^/]*\.lock|[^/]*-lock\.(json|yaml))$"
)
_UNPARSED_SOURCE = re.compile(r"\.(kt|scala|cs|fs|php|swift|m|mm|dart|exs?|erl|hs|ml|lua|pl|pm|zig|pyx|vue|svelte)$")
_PROSE = re.compile(r"\.(md|rst|adoc)$|(^|/)(README|LICENSE|CHANGE|NEWS|AUTHORS)[^/]*$")


def kind_of(path: str) -> Kind:
    is_source = language_of(path) is not None or _UNPARSED_SOURCE.search(path) is not None
    if is_source and _TEST_NAME.search(path):
        return "test"
    if _RUNNER_FILE.search(path) or _TEST_AID.search(path) or _TEST_FOLDER.search(path):
        return "support"
    if _MANIFEST.search(path):
        return "manifest"
    if is_source:
        return "source"
    return "prose" if _PROSE.search(path) else "data"


def is_test_code(path: str) -> bool:
    return kind_of(path) == "test" or (language_of(path) is not None and _TEST_FOLDER.search(path) is not None)
