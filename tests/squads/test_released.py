"""A session that an earlier release wrote goes on, and its work merges."""

from tests.squads.released import recording
from tests.support.model import call


async def test_its_merge_request_merges_and_its_killed_squad_finishes(closed, project, model):
    recording.unpack(project)
    recording.cast(model, call("bash", command="git status --short"))
    async with closed.open(again=True) as crew:
        assert crew.mr("w").status == "open"
        assert crew.mr("w").verified
        await crew.engine.until_quiet()
        assert " M notes.txt\n" in model.of("member")[-1].last
        assert crew.mr("lead").reviewed
        assert crew.mr("lead").verified
        await crew.merge("lead")
        await crew.merge("w")
        assert "$ grep -x 2 b" in crew.job("w").log
    assert [project.read(name) for name in ("a", "b", "notes.txt")] == ["1\n", "2\n", "one\ntwo\n"]
    assert not model.of("lone")
    assert closed.is_tidy()
