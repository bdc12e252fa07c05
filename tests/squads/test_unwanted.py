import os

from legion_core.git.repository import Repository
from legion_core.merging.unwanted import LARGEST, Unwanted, find_unwanted
from tests.support.project import KEY

HEADER = "-----BEGIN RSA " + "PRIVATE KEY-----"


def private_key(letter):
    return f"{HEADER}\n{letter * 64}\n-----END RSA PRIVATE KEY-----\n"


async def unwanted_in(project, files, links=()):
    for path, text in files.items():
        project.write(path, text)
    for path, target in dict(links).items():
        (project.repo / path).symlink_to(target)
    project.git("add", "-A")
    repository = await Repository.open(project.repo, os.environ, os.environ)
    old = project.git("rev-parse", "HEAD^{tree}")
    found = await find_unwanted(repository, old, project.git("write-tree"), [KEY])
    return {one.path: one.fault for one in found}


async def test_each_kind_is_named(project):
    files = {
        "a b.txt": f"key = {KEY}\n",
        "id_rsa": private_key("A"),
        "account.json": private_key("B").replace("\n", "\\n"),
        "core.dump": "0" * (LARGEST + 1),
        "web/node_modules/a/node_modules/b/index.js": "",
        "env/pyvenv.cfg": "",
        "env/lib/six.py": private_key("C"),
    }
    links = {"absolute": "/usr", "up": "../other", "web/here": "..", "roundabout": "web/here/.."}
    found = await unwanted_in(project, files, links)
    expected = {
        "a b.txt": "secrets",
        "id_rsa": "private key",
        "account.json": "private key",
        "core.dump": "over 10 MB",
        "web/node_modules/": "dependencies",
        "env/": "dependencies",
        "absolute": "symlink",
        "up": "symlink",
        "roundabout": "symlink",
    }
    assert found.keys() == expected.keys()
    for path, words in expected.items():
        assert words in found[path]


async def test_what_the_base_had_and_what_only_looks_alike_pass(project):
    large = "0" * (LARGEST + 1)
    project.commit({"fixture.pem": private_key("A"), "old.txt": KEY, "data": large, "node_modules/a.js": ""})
    (project.repo / "fixture.pem").unlink()
    files = {
        "moved.pem": f"A comment\n{private_key('A')}",
        "old.txt": f"{KEY}\nmore\n",
        "data": f"{large}1",
        "node_modules/b.js": "",
        "parser.py": f'if text.startswith("{HEADER}\\n"):\n    pass\n',
        "docs/a.md": "",
    }
    assert await unwanted_in(project, files, {"docs/notes": "../notes.txt"}) == {}


def test_a_large_file_is_named_with_its_size():
    assert Unwanted("bench.dat", "is over 10 MB", "Delete it.", size=11_950_000).label == "bench.dat (11.4 MB)"
