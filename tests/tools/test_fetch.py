import pytest
from aiohttp import web as server
from aiohttp.test_utils import TestServer as Server

from legion_core.system.masking import MASK
from legion_core.tools import web
from tests.support.model import call, launch, say, verdict
from tests.system.support import KEY

PAGE = """<title>T</title><style>p {}</style><script>if (1 < 2) x()</script>
<h2>Head</h2><p>One  &amp;
 <b>two</b> <a href="https://example.org/x">link</a></p><ul><li>a<li>b</ul><pre>if x:
    y</pre>"""


@pytest.fixture
async def site():
    async def handle(request):
        site.asked.append(request.path)
        match request.path:
            case "/page":
                return server.Response(text=PAGE, content_type="text/html")
            case "/latin":
                return server.Response(text=f"café {KEY}", charset="latin-1")
            case "/long":
                return server.Response(text="word " * 2_000_000)
            case "/binary":
                return server.Response(body=b"\0\1")
            case "/go":
                raise server.HTTPFound(request.query.get("to", "/go"))
        raise server.HTTPNotFound

    app = server.Application()
    app.router.add_get("/{name}", handle)
    async with Server(app, host="127.0.0.1") as site:
        site.asked, site.url = [], f"http://127.0.0.1:{site.port}"
        yield site


@pytest.fixture
def allowed(monkeypatch):
    monkeypatch.setattr(web, "is_public", lambda address: address == "127.0.0.1")


def test_which_addresses_are_public():
    public = ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
    private = [
        "127.0.0.1",
        "10.0.0.1",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
    ]
    private += ["::1", "::", "fe80::1%lo", "fc00::1", "fec0::1", "ff0e::1"]
    private += ["::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::"]
    assert list(filter(web.is_public, public + private)) == public


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433", "127.1"])
async def test_this_machine_is_refused_however_it_is_spelled(refused, site, host):
    assert (await refused("fetch", url=f"http://{host}:{site.port}/page")).startswith("PRIVATE_ADDRESS")
    assert site.asked == []


@pytest.mark.parametrize("url", ["file:///nothing", "ftp://127.0.0.1/", "http://", "words"])
async def test_only_http_is_fetched(refused, url):
    assert "not an http or https address" in await refused("fetch", url=url)


async def test_a_page_comes_as_text(ok, site, allowed):
    text = await ok("fetch", url=f"{site.url}/go?to=/page")
    assert text == "T\n\n## Head\n\nOne & two link (https://example.org/x)\n\n- a\n- b\n\nif x:\n    y"
    assert await ok("fetch", url=f"{site.url}/latin") == f"café {MASK}"
    assert "binary file" in await ok("fetch", url=f"{site.url}/binary")
    text = await ok("fetch", url=f"{site.url}/long")
    assert 49_000 < len(text) <= 50_000
    assert "cut here" in text


async def test_every_redirect_is_checked(refused, site, monkeypatch):
    verdicts = iter([True, False])
    monkeypatch.setattr(web, "is_public", lambda address: next(verdicts))
    assert "PRIVATE_ADDRESS" in await refused("fetch", url=f"{site.url}/go?to=/page")
    assert site.asked == ["/go"]


async def test_a_host_is_reached_only_once_the_user_allows_it(project, model, site, allowed):
    project.role("surfer", "tools: fetch, bash")
    elsewhere = f"http://localhost:{site.port}/page"
    model.part("kid", [call("fetch", url=f"{site.url}/go?to={elsewhere}"), verdict()])
    await project.play([launch("surfer", "<<kid>>"), say("ok")])
    assert "`sandboxNetwork`" in model.of("kid")[-1].last
    assert site.asked == []
    await project.play([launch("surfer", "<<kid>>"), say("ok")], allow=("WebFetch(domain:127.0.0.1)",))
    assert f"Fetch it there: {elsewhere}" in model.of("kid")[-1].last
    assert site.asked == ["/go"]


async def test_failures_say_why(refused, site, allowed):
    assert "404" in await refused("fetch", url=f"{site.url}/missing")
    assert "redirects more than" in await refused("fetch", url=f"{site.url}/go")
    assert "not an http" in await refused("fetch", url=f"{site.url}/go?to=file:///nothing")


async def test_a_name_is_checked_again_when_it_is_connected_to(ok, refused, site, monkeypatch):
    answers = iter(["127.0.0.1", "127.0.0.1", "127.0.0.1", "127.0.0.2"])

    async def resolve(self, host, port, family):
        return [{"hostname": host, "host": next(answers), "port": port, "family": 2, "proto": 0, "flags": 0}]

    monkeypatch.setattr(web.aiohttp.ThreadedResolver, "resolve", resolve)
    monkeypatch.setattr(web, "is_public", lambda address: address == "127.0.0.1")
    assert "Head" in await ok("fetch", url=f"http://localhost:{site.port}/page")
    assert "PRIVATE_ADDRESS" in await refused("fetch", url=f"http://localhost:{site.port}/page")
    assert site.asked == ["/page"]


async def test_a_redirect_is_not_followed_even_to_the_www_of_its_host(ok, site, allowed):
    told = await ok("fetch", url=f"http://localhost:{site.port}/go?to=http://www.localhost:{site.port}/page")
    assert "redirects to another host" in told
