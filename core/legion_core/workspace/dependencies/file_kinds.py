"""What an untracked file or folder is, as far as its name and its neighbours tell."""

import os
import re
from pathlib import Path

from legion_core.workspace.dependencies.project_files import (
    ancestors,
    holds,
    joined,
    read_json,
    read_text,
    read_toml,
    table,
)


def any_of(patterns: str) -> re.Pattern[str]:
    """Matches a path that ends in one of these globs, which spaces separate. Their only wildcard is `*`."""
    globs = [re.escape(pattern).replace(r"\*", "[^/]*") for pattern in patterns.split()]
    return re.compile(rf"(?:^|/)(?:{'|'.join(globs)})\Z")


# Nobody writes these by hand, so they are dependencies even where nothing ignores them.
_PLAIN_FOLDERS = any_of("node_modules bower_components jspm_packages __pypackages__ .tox .nox")
_IGNORED_FOLDERS = any_of(
    "vendor vendor/bundle vendor-bin .bundle .yarn .yarn/cache .yarn/unplugged .yarn/releases .pnpm-store Pods Carthage"
    " .eggs .pixi .direnv .terraform .dart_tool lua_modules .luarocks renv/library _opam"
)
_FOLDERS_BESIDE = {"deps": "mix.exs"}
_LOCKS = (
    "package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock bun.lock bun.lockb uv.lock poetry.lock pdm.lock"
    " Pipfile.lock pixi.lock composer.lock Gemfile.lock Podfile.lock pubspec.lock mix.lock"
)
PINS = any_of(f"{_LOCKS} requirements*.txt")  # what an install in the project follows
_INSTALLED = any_of(
    "_version.py __version__.py version.py _version_meson.py *.egg-info *.cpython-*.so *.pypy*.so *.abi3.so"
    f" {_LOCKS} Cargo.lock go.work.sum .pnp.* .yarn/install-state.gz .husky/_ .pdm-python .python-version"
)
_VERSION_SETTINGS = (
    ("tool", "setuptools_scm", "write_to"),
    ("tool", "setuptools_scm", "version_file"),
    ("tool", "hatch", "build", "hooks", "vcs", "version-file"),
    ("tool", "hatch", "build", "hooks", "version", "path"),
    ("tool", "versioningit", "write", "file"),
    ("tool", "pdm", "version", "write_to"),
)
_SECRETS = any_of(".env .env.* .env-* *.env .envrc .envrc.* .flaskenv .dev.vars .dev.vars.*")
_SAMPLES = any_of("*example* *sample* *template* *.dist *.defaults *.schema")
EXTENSIONS = any_of("*.cpython-*.so *.pypy*.so *.abi3.so")
CACHES = any_of(
    "__pycache__ *.pyc .*_cache .cache .hypothesis .coverage .coverage.* coverage coverage.xml htmlcov .nyc_output"
    " .eslintcache .stylelintcache .parcel-cache .sass-cache .turbo .nx .vite .gradle .kotlin .ccache .zig-cache"
    " *.tsbuildinfo .DS_Store .legion-copy-*"
)
BUILD_OUTPUT = any_of(
    "build _build .build dist target cmake-build-* CMakeFiles CMakeCache.txt zig-out .next .nuxt .output .svelte-kit"
    " *.o *.a *.so *.so.* *.dylib *.lo *.la *.obj *.class *.gcda *.gcno *.js.map"
)
# People also give these names to folders of their own. Each is a tool's only beside one of these files.
_PYTHON = "pyproject.toml setup.py"
_MADE_BESIDE = {
    "build": f"{_PYTHON} CMakeLists.txt meson.build configure build.gradle build.gradle.kts build.xml pubspec.yaml",
    "_build": "dune-project mix.exs rebar.config conf.py meson.build",
    "dist": f"{_PYTHON} angular.json build.xml .goreleaser.yaml .goreleaser.yml",
    "target": "Cargo.toml pom.xml build.sbt project.clj deps.edn dbt_project.yml",
    "vendor": "go.mod composer.json Gemfile Cargo.toml",
    "coverage": "package.json Gemfile",
}
_MADE_WITH = "CMakeCache.txt build.ninja config.status"  # inside a build folder, wherever that lies
_RECIPES = "Makefile makefile GNUmakefile justfile package.json tsconfig.json"


def is_made_by_a_tool(folder: Path) -> bool:
    """For one that is named like build output, a cache or dependencies."""
    name = folder.name
    if name not in _MADE_BESIDE:
        return name.startswith(".") or "." not in name  # `notes.a` only ends like a built file
    if holds(folder.parent, _MADE_BESIDE[name].split()) or holds(folder, _MADE_WITH.split()):
        return True
    if name in ("build", "dist") and "build" in table(read_json(folder.with_name("package.json")), "scripts"):
        return True
    # A word before a colon names a rule or a setting, as `"target":` does in tsconfig.json.
    mention = rf"""(?:/|=\s*|:\s*"|rm -\w+ .*|mkdir .*)\b{name}\b(?![\w.-]|"?:)|\b{name}/"""
    return any(re.search(mention, read_text(folder.with_name(recipe))) for recipe in _RECIPES.split())


def is_environment(folder: Path) -> bool:
    return holds(folder, ("pyvenv.cfg", "conda-meta"))


def is_named_like_dependencies(path: str) -> bool:
    return bool(_PLAIN_FOLDERS.search(path))


def is_plainly_dependencies(top: Path, path: str) -> bool:
    if is_named_like_dependencies(path) or is_environment(top / path):
        return True
    return os.path.basename(path) == "vendor" and holds(top / path, ("composer/installed.json",))


def is_dependencies(top: Path, path: str) -> bool:
    """For an ignored folder."""
    manifest = _FOLDERS_BESIDE.get(os.path.basename(path))
    if manifest and holds((top / path).parent, (manifest,)):
        return True
    return bool(_IGNORED_FOLDERS.search(path)) or is_plainly_dependencies(top, path)


def is_secret(path: str) -> bool:
    return bool(_SECRETS.search(path)) and not _SAMPLES.search(path)


def installed_among(top: Path, paths: list[str]) -> set[str]:
    """Those of the ignored `paths` that an install put among the sources."""
    named = set()
    for folder in {folder for path in paths for folder in ancestors(path)}:
        manifest = read_toml(top / folder / "pyproject.toml")
        for *keys, last in _VERSION_SETTINGS:
            if isinstance(file := table(manifest, *keys).get(last), str):
                named |= {joined(folder, file), joined(folder, f"src/{file}")}
    return {path for path in paths if path in named or _INSTALLED.search(path) or _is_husky(path)}


def _is_husky(path: str) -> bool:
    """Its folder ignores itself from within, so git lists the contents."""
    return f"/{os.path.dirname(path)}".endswith("/.husky/_")
