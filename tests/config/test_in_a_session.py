import pytest

from legion_core.protocol.commands import Prompt
from legion_core.protocol.errors import Refusal
from tests.support.model import call, launch, say, verdict


async def test_a_preset_is_picked_as_the_file_has_it_now(project):
    def write(model):
        project.write(project.user / "teams.json", {"teams": {"thrift": {"model": model}}})

    write("test/other")
    async with project.engine() as engine:
        await engine.handle(Prompt("/team thrift"))
        write("test/priced")
        shown = await engine.handle(Prompt("/team"))
        assert "test/other" in shown
        assert "pick it again" in shown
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


async def test_a_child_gets_the_instructions_that_the_root_has_just_written(project, model):
    helper = launch("scout", model.part("child", [verdict()]))
    async with project.engine() as engine:
        writing = call("write", path="AGENTS.md", content="Use tabs.")
        await engine.handle(Prompt(model.part("root", [writing, helper, say("ok")])))
        await engine.until_quiet()
    assert "Use tabs." in model.of("child")[0].system
    assert len({turn.system for turn in model.of("root")}) == 1


async def test_commands_get_the_shell_and_the_prefix_in_the_settings(project):
    project.configure(top={"shellPath": "/bin/sh", "shellCommandPrefix": "greeting=hello"})
    turn = await project.play([call("bash", command="echo $greeting $0"), say("done")])
    assert turn.last.strip() == "hello /bin/sh"


@pytest.mark.parametrize("in_settings", [True, False])
async def test_commands_can_use_a_proxys_password_and_nobody_is_shown_it(project, monkeypatch, in_settings):
    proxy = "http://me:s%40id@127.0.0.1:9"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("PIP_INDEX_URL", f"{proxy}/simple")
    project.configure(top={"httpProxy": proxy} if in_settings else {}, sandbox="off")
    if not in_settings:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
    command = (
        'echo $HTTPS_PROXY $PIP_INDEX_URL | tee seen; echo "Proxy-Authorization: Basic $(printf me:s@id | base64)"'
    )
    turn = await project.play([call("bash", command=command), say("done")])
    assert project.read("seen") == f"{proxy} {proxy}/simple\n"
    assert turn.last.count("[masked key]") == 3
    assert "s%40id" not in turn.last


async def test_trust_takes_no_argument_and_a_reload_says_what_lacks_it(project):
    async with project.engine() as engine:
        project.role("mine", folder=project.repo / ".pi/agents")
        assert "not trusted, so .pi is ignored" in await engine.handle(Prompt("/reload"))
        with pytest.raises(Refusal, match=r"trust\.json"):
            await engine.handle(Prompt("/trust no"))
        assert "not trusted" not in await engine.handle(Prompt("/trust"))


async def test_the_answer_normal_reaches_the_root_when_no_preset_is_in_force(project, model):
    async with project.engine() as engine:
        for text in (model.part("root", [say("Which priority?"), say("Set.")]), "Normal"):
            await engine.handle(Prompt(text))
            await engine.until_quiet()
    assert model.of("root")[-1].last == "Normal\n"


async def test_a_token_that_has_expired_is_fetched_again(project, model):
    token = project.write(project.folder / "token", "the-first-token")
    provider = {"baseUrl": model.url, "api": "openai-completions", "apiKey": f"!cat {token}"}
    project.write(project.user / "models.json", {"providers": {"test": provider | {"models": [{"id": "main"}]}}})

    def answer(turn):
        token.write_text("the-second-token")
        return say("done") if "second" in turn.headers["Authorization"] else say("expired", status=401)

    assert "second" in (await project.play(answer)).headers["Authorization"]
    assert len(model.turns) == 2
