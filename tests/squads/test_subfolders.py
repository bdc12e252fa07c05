"""Legion is started in one package of a larger repository."""

from contextlib import asynccontextmanager

import pytest

from legion_core.protocol.errors import Refusal
from tests.squads.crew import Crew
from tests.support.model import launch


@asynccontextmanager
async def started_in(project, subfolder):
    async with Crew(project).open(cwd=str(project.repo / subfolder)) as crew:
        yield crew


@pytest.fixture(autouse=True)
def packages(project):
    project.commit({"apps/the api/api.txt": "", "apps/web/web.txt": ""})


async def test_a_squad_keeps_its_contract_works_and_is_verified_there(project):
    async with started_in(project, "apps/web") as crew:
        lead = await crew.puppet("centurion", "lead", verify=("test -f web.txt",))
        await lead.freeze("test -f page", more="```legion-owners\nwriter: page\n```")
        assert "contract.md" in await lead.run("ls ../web/.pi-legion")
        assert "FORBIDDEN" not in await lead.do(launch("worker", "<<write page=1>>", name="writer"))
        assert "now done" in await lead.review_and_verify()
        await crew.finish(lead, "lead")
        await crew.merge("lead")
    assert project.git("show", "--format=", "--name-only") == "apps/web/page"
    assert crew.is_tidy()


async def test_a_lone_worker_starts_and_is_verified_in_a_folder_that_git_does_not_hold(project):
    (project.repo / "apps/new").mkdir()
    async with started_in(project, "apps/new") as crew:
        await crew.work("w", "a=1", "test -f a -a -f ../web/web.txt")
        assert crew.mr("w").verified
        await crew.merge("w")
    assert project.read("apps/new/a") == "1\n"


@pytest.mark.parametrize(("first", "second"), [("apps/the api", "apps/web"), (".", "apps/web"), ("apps/web", ".")])
async def test_an_earlier_merges_commands_run_in_the_folder_where_they_were_given(project, first, second):
    forbidden = project.repo / second / "bad"
    async with started_in(project, second) as crew:
        await crew.work("good", "good=1", "test -f good")
        await crew.work("bad", "bad=1", "test -f bad")
        async with started_in(project, first) as other:
            await other.work("first", "a=1", f'test -f a -a ! -f "$(git rev-parse --show-toplevel)/{second}/bad"')
            await other.merge("first")
        await crew.merge("good")
        with pytest.raises(Refusal, match=r"(?s)VERIFY_FAILED.*test -f a"):
            await crew.merge("bad")
    assert project.read(f"{second}/good") == "1\n"
    assert not forbidden.exists()
