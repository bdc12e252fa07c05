def test_agents_lists_what_a_role_really_gets(project):
    project.role("finder", "tools: Read, Glob, lens_hover, mcp__docs\nmodel: test/other:high")
    project.role("theirs", folder=project.repo / ".pi/agents")
    roles = {role["name"]: role for role in project.json("agents", "--approve")}
    assert roles["finder"] == {
        "name": "finder",
        "description": "The finder",
        "tools": ["read", "find", "mcp__docs"],
        "model": "test/other",
        "thinking": "high",
        "source": "user",
        "path": str(project.user / "agents/finder.md"),
    }
    assert roles["theirs"]["source"] == "project"
    untrusted = project.legion("agents")
    assert "finder" in untrusted.stdout
    assert "theirs" not in untrusted.stdout
    assert "warning: This project is not trusted" in untrusted.stderr


def test_models_are_listed_even_when_the_default_is_wrong(project):
    assert [model["name"] for model in project.json("models") if model["default"]] == ["test/main"]
    project.configure(top={"defaultModel": "typo"})
    listed = project.legion("models")
    assert "test/priced" in listed.stdout
    assert "typo" in listed.stderr
