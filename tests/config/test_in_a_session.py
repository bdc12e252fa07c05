import pytest

from legion_core.protocol.commands import Prompt
from legion_core.protocol.errors import Refusal
from tests.support.model import call, say


async def test_a_preset_is_picked_as_the_file_has_it_now(project):
    def write(model):
        project.write(project.user / "teams.json", {"teams": {"thrift": {"model": model}}})

    write("test/other")
    async with project.engine() as engine:
        await engine.handle(Prompt("/team thrift"))
        write("test/priced")
        shown = await engine.handle(Prompt("/team"))
        assert "test/other" in shown and "pick it again" in shown
        assert "test/priced" in await engine.handle(Prompt("/team thrift"))
        write("priced")
        with pytest.raises(Refusal, match="provider/id"):
            await engine.handle(Prompt("/team thrift"))
        assert engine.supervisor.preset.model == "test/priced"


def test_model_requests_go_through_the_proxy_in_the_settings(project, model):
    provider = {"baseUrl": "http://127.0.0.1:9/v1", "api": "openai-completions", "models": [{"id": "main"}]}
    project.write(project.user / "models.json", {"providers": {"test": provider}})
    project.configure(top={"httpProxy": model.url.removesuffix("/v1")})
    assert project.legion("-p", model.part("root", [say("proxied")])).stdout == "proxied\n"


async def test_commands_get_the_shell_and_the_prefix_in_the_settings(project):
    project.configure(top={"shellPath": "/bin/sh", "shellCommandPrefix": "greeting=hello"})
    turn = await project.play([call("bash", command="echo $greeting $0"), say("done")])
    assert turn.last.strip() == "hello /bin/sh"
