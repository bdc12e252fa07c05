import pytest

from legion_core.protocol.errors import Refusal
from legion_core.protocol.verdicts import split_verdict
from legion_core.squads import contract
from legion_core.squads.commit_messages import commit_message

TEXT = """```legion-verify
# a comment
make test

```
````markdown
```legion-verify
only an example
```
````
  ~~~ Legion-Verify
  make lint
  ~~~
```legion-owners
API: src/api/**, tests/test_*.py, pages/[id].tsx
docs: docs/, **/*.md
```
"""


def draft(folder, data):
    (folder / ".pi-legion").mkdir(exist_ok=True)
    (folder / contract.FILE).write_bytes(data)
    return contract.read(folder.resolve())


@pytest.mark.parametrize("data", [TEXT.encode(), TEXT.replace("\n", "\r\n").encode("utf-8-sig")])
def test_every_block_counts_however_the_file_was_saved(tmp_path, data):
    assert contract.commands(draft(tmp_path, data)) == ("make test", "make lint")


@pytest.mark.parametrize("data,why", [(b"```legion-verify\n# none\n```", "no verify"), (b"x" * 200_000, "shorten")])
def test_an_unusable_draft_is_refused(tmp_path, data, why):
    with pytest.raises(Refusal, match=why):
        draft(tmp_path, data)


def test_a_link_out_of_the_worktree_is_not_read(tmp_path):
    (tmp_path / "outside").write_text(TEXT)
    (tmp_path / "in/.pi-legion").mkdir(parents=True)
    (tmp_path / "in" / contract.FILE).symlink_to(tmp_path / "outside")
    with pytest.raises(Refusal, match="There is no"):
        contract.read(tmp_path.resolve() / "in")


def test_owners_go_by_path():
    expected = {"src/api/a/b.py": ["api"], "tests/test_a.py": ["api"], "tests/test_a/b.py": [], "src/apis.py": []}
    expected |= {"pages/[id].tsx": ["api"], "docs/a/b": ["docs"], "a.md": ["docs"], "src/api/a.md": ["api", "docs"]}
    assert {path: contract.owners(TEXT, path) for path in expected} == expected


def test_a_commit_message_says_what_and_why_without_the_verdict():
    fenced = '## Add export\n\nFor the \x1baccountants.\n```json\n{"ok": true, "reason": "r"}\n```'
    assert commit_message(split_verdict(fenced)[0], "r", "goal") == "Add export\n\nFor the accountants.\n"
    assert commit_message("", "Add export", "CSV, please") == "Add export\n\nThe task: CSV, please\n"
    subject, _, body = commit_message("word " * 40, "", "goal").partition("\n\n")
    assert len(subject) <= 72
    assert body.count("word") == 40


def test_the_rest_of_a_report_stays_out_of_the_commit_message():
    report = "## Summary\n\n**Subject:** Add export\n\n- " + "word " * 20 + "\n\n## Tests\n```\n3 passed\n```"
    body = f"- {' '.join(['word'] * 14)}\n  {' '.join(['word'] * 6)}"
    assert commit_message(report, "", "goal") == f"Add export\n\n{body}\n"
    assert len(commit_message("Add export\n" + "A long story.\n" * 1000, "", "goal")) < 1300


@pytest.mark.parametrize("line", ["cd api", "export A='b && c'", "source env/bin/activate", "cd a && . ./env; A=1"])
def test_a_line_that_only_prepares_its_shell_is_refused_with_what_would_work(tmp_path, line):
    with pytest.raises(Refusal) as refused:
        draft(tmp_path, f"```legion-verify\n{line}\nmake test\n```".encode())
    assert draft(tmp_path, f"```legion-verify\n{refused.value.message.rpartition(': ')[2]}\n```".encode())
    assert f"{line} && make test" in refused.value.message
