"""The user's own secrets, as opposed to providers' keys: the root's commands may use them, and no model sees them."""

import os
from pathlib import Path

import pytest

from legion_core.system.masking import MASK
from tests.support.model import call, launch, say, verdict
from tests.support.sandboxes import need_bubblewrap

VARIABLE, IN_FILE, OF_REMOTE = "dummy-variable-0123", "dummy-in-a-file-0123", "dummy-of-a-remote-0123"
COMMITTED = "dummy-committed-0123"
SHOW = "echo $DEPLOY_TOKEN ${#DEPLOY_TOKEN}; cat .env; git remote get-url origin; echo $FIXTURE_TOKEN"


@pytest.fixture(autouse=True)
def secrets(project):
    project.commit({".gitignore": ".env\n", "fixture.txt": f"{COMMITTED}\n"})
    project.write(".env", f"DB_PASSWORD={IN_FILE}\nDB_USER=postgres\n")
    project.git("remote", "add", "origin", f"https://me:{OF_REMOTE}@forge.invalid/project.git")
    os.environ.update(DEPLOY_TOKEN=VARIABLE, FIXTURE_TOKEN=COMMITTED)


def leaks(project, model):
    """Those that reached the model, or any file of the session."""
    texts = [str(turn.body).encode() for turn in model.turns]
    texts += [path.read_bytes() for path in project.session().path.rglob("*") if path.is_file()]
    return [secret for secret in (VARIABLE, IN_FILE, OF_REMOTE) if any(secret.encode() in text for text in texts)]


async def test_they_are_masked_for_the_root_which_is_passed_the_variable(project, model):
    project.configure(passEnv=["DEPLOY_TOKEN", "FIXTURE_TOKEN"])
    steps = [call("bash", command=SHOW), call("read", path=".env"), call("bash", command=f"seq 20000; {SHOW}")]
    turn = await project.play([*steps, say("ok")])
    assert turn.told[1].strip().splitlines() == [
        f"{MASK} {len(VARIABLE)}",
        f"DB_PASSWORD={MASK}",
        "DB_USER=postgres",
        f"https://me:{MASK}@forge.invalid/project.git",
        COMMITTED,
    ]
    assert f"DB_PASSWORD={MASK}" in turn.told[2]
    assert f"is in {project.session().output}/" in turn.told[3]
    assert leaks(project, model) == []


async def test_one_that_is_passed_to_a_workspace_is_masked_there(project, model):
    project.configure(passEnv=["DEPLOY_TOKEN"])
    model.part("kid", [call("bash", command=SHOW), verdict()])
    await project.play([launch("worker", "<<kid>>"), say("ok")])
    assert model.of("kid")[-1].told[1].startswith(f"{MASK} {len(VARIABLE)}\n")
    assert leaks(project, model) == []


async def test_a_script_that_sets_variables_is_shown_as_it_is(project):
    script = "SKIP_AUTH=1 pytest tests/test_views.py\nCACHE_KEY=dependencies-linux\nPASS=12 FAIL=3 SKIPPED=0\n"
    script += "TOKEN_PATTERN='[A-Za-z_][A-Za-z0-9_]*'\nBUILD=9cbcad4e18777b177be80c0f0f70909d9390e225\n"
    project.write("run.sh", script)
    assert (await project.play([call("bash", command="cat run.sh # with .env"), say("ok")])).last.startswith(script)


async def test_what_is_masked_by_its_shape_is_not_replaced_by_the_mask(project):
    project.write("deploy.sh", script := "API_KEY=dummy7by7its7shape7only\nrun\n")
    steps = [
        call("bash", command="cat deploy.sh"),
        call("edit", path="deploy.sh", edits=[{"oldText": "run", "newText": f"run # not {MASK}"}]),
        call("read", path="deploy.sh"),
        call("write", path="deploy.sh", content=f"export API_KEY='{MASK}'\nrun # not {MASK}\n"),
    ]
    turn = await project.play([*steps, say("ok")])
    assert turn.told[1].startswith(f"API_KEY={MASK}")
    assert "real key" in turn.last
    assert project.read("deploy.sh") == script.replace("run", f"run # not {MASK}")


async def test_no_program_reads_another_project_s_unless_the_user_opens_it(project, model):
    await need_bubblewrap()
    names = ("shop/.env", "shop/prod.env", "a/b/c/d/e/f/.env", "late/.env", "opened/.env", "linked/.env", "go/go.env")
    for name in set(names) - {"late/.env"}:
        project.write(Path.home() / name, "GOPROXY=direct\n" if "go" in name else f"DB_PASSWORD={IN_FILE}\n")
    (project.repo / ".env.local").symlink_to(Path.home() / "linked/.env")
    project.configure(sandboxReadable=["~/opened/.env"])
    look = call(
        "bash", command=f"grep -sl = {' '.join(f'~/{name}' for name in names)} | xargs dirname | xargs -n1 basename"
    )
    model.part("kid", [look, verdict()])

    def script(turn):
        if turn.step:  # once the sandbox is open: one is new, and one is saved by renaming
            project.write(Path.home() / "late/.env", "A=1\n")
            project.write(Path.home() / "draft", "B=2\n").replace(Path.home() / "shop/.env")
        steps = [call("bash", command="cat ~/shop/.env"), look, call("read", path="~/shop/.env")]
        return [*steps, launch("worker", "<<kid>>"), say("ok")][turn.step]

    turn = await project.play(script)
    assert "sandboxReadable" in turn.told[1]
    assert turn.told[2].split() == model.of("kid")[-1].told[1].split() == ["opened", "linked", "go"]
    assert "B=2" not in turn.told[3]


async def test_another_project_s_are_masked_wherever_it_is_and_whenever_it_came(project, model):
    project.configure(sandbox="off")
    far = Path.home() / "a/b/c/d/e/f/g"
    values = {name: f"dummy{name}0123456789abc" for name in ("named", "entered", "found", "odd", "searched")}

    def script(turn):
        for name, value in values.items():
            project.write(far / name / ".env", f"{'MAILER' if name == 'odd' else 'API_KEY'}={value}\n")
        return steps[turn.step]

    steps = [
        call("bash", command="cut -d= -f2 ~/a/b/c/d/e/f/g/nam*/.env"),
        call("bash", command=f"cd {far}; cd entered && . ./.env && echo $API_KEY"),
        call("bash", command="find ~ -path '*/found/*' -exec cat {} +; grep -r MAILER ~/a"),
        call("bash", command=f"echo MY_KEY=made-up-0123456789; echo OLD_KEY=$(cat {project.repo}/fixture.txt)"),
        call("grep", pattern="searched", path=str(far)),
        say("ok"),
    ]
    turn = await project.play(script)
    assert [told.count(MASK) for told in turn.told[1:]] == [1, 1, 2, 0, 1]
    assert not [value for value in values.values() if value in str(turn.body)]
