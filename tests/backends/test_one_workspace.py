"""Whatever its backend, a squad's member is in the workspace of its lead."""

import pytest

from tests.support.model import call, launch, say, verdict
from tests.support.sandboxes import need_bubblewrap

LOOK = "readlink /proc/self/ns/{mnt,net,pid}; pwd; cat /tmp/mark ~/mark node_modules/mark"


@pytest.mark.parametrize("backend", ["inprocess", "rpc", "pi"])
async def test_a_member_s_shell_is_in_its_lead_s_workspace(project, model, backend, request):
    await need_bubblewrap()
    if backend == "pi":
        request.getfixturevalue("pi")
    project.commit({".gitignore": "node_modules\n", "package.json": {}})
    project.write("node_modules/mark", "the user's\n")
    project.role("member", f"spawnMode: {backend}")
    member = model.part("member", [call("bash", command=LOOK), call("bash", command="echo back >/tmp/mark"), verdict()])
    lead = [
        call("write", path=".pi-legion/contract.md", content="```legion-verify\ntest -e notes.txt\n```\n"),
        call("legion_phase", to="implementing"),
        call("bash", command=f"echo private | tee /tmp/mark ~/mark >node_modules/mark; {LOOK}"),
        launch("member", member),
        call("bash", command="cat /tmp/mark"),
        verdict(False),
    ]
    await project.play([launch("centurion", model.part("lead", lead), name="lead"), say("ok")])
    seen = model.of("member")[-1].told[1]
    assert project.nodes()["root.lead.member-0"].spawn_mode == backend
    assert seen == model.of("lead")[-1].told[3]
    assert seen.splitlines()[3:7] == [str(project.repo), "private", "private", "private"]
    assert model.of("lead")[-1].told[5].strip() == "back"
    assert project.read("node_modules/mark") == "the user's\n"
    assert not (project.home / "mark").exists()
