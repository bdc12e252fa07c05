"""What a run costs before its first request, and what each request carries."""

import json
import sys
from collections import Counter

import legion_agents
from tests.support.model import launch, never, say, verdict

# Start-up is nearly all imports. Before a limit is raised, try to import the new thing where it is first used.
LIBRARIES = {"aiosqlite", "msgspec", "pycurl", "typing_extensions", "uvloop"}
SLOW_IN_PYTHON = {"ctypes", "difflib", "email", "http", "multiprocessing", "pickle", "shutil"}
SLOW_IN_PYTHON |= {"tempfile", "tomllib", "xml"}
MOST_MODULES = 240
ONLY_WIRED = {"backends": 3, "evidence": 0, "git": 3, "merging": 0, "permissions": 4, "squads": 5, "workspace": 3}


def test_only_what_the_first_request_needs_is_imported_before_it(project, model, tmp_path):
    project.legion("-p", model.part("warm", [say("ok")]))
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    with (tmp_path / "imports").open("w") as log:
        process = project.start("-p", model.part("root", [never()]), stderr=log)
        model.wait_for("root")
        process.kill()
        process.communicate()
    lines = (tmp_path / "imports").read_text().splitlines()
    names = [line.rpartition("|")[2].strip() for line in lines]
    loaded = set(names[names.index("legion_tui") :])
    tops = {name.partition(".")[0] for name in loaded}
    foreign = {top for top in tops - sys.stdlib_module_names if not top.startswith("legion_")}
    assert foreign - {"org", "_missing_stdlib_info"} <= LIBRARIES  # the standard library looks for these
    assert not tops & SLOW_IN_PYTHON
    own = [name for name in loaded if name.startswith("legion_")]
    assert len(own) <= MOST_MODULES
    counts = Counter(name.split(".")[1] for name in own if name.startswith("legion_core."))
    assert {package: counts[package] for package, most in ONLY_WIRED.items() if counts[package] > most} == {}


async def test_the_first_requests_fit_their_budgets(project, model):
    model.part("leaf", [verdict()])
    await project.play([launch("general-purpose", "<<leaf>>"), say("ok")])

    def size(part):
        turn = model.of(part)[0]
        sent = json.dumps([turn.messages, turn.body["tools"]], separators=(",", ":"))
        return len(sent.replace(str(project.repo), "").replace(legion_agents.__path__[0], ""))

    assert size("leaf") <= 5000
    assert size("root") <= 9870
