from legion_core.protocol.events import AgentStart, Delta, MessageStart, MessageUpdate, ToolStart
from legion_core.protocol.pi_events import Narrator
from legion_core.protocol.records import ROOT


def test_what_is_repeated_for_a_second_terminal_is_told_once():
    narrator, delta = Narrator(lambda: ("api", "provider", "model")), Delta("text_delta", 0, "Hal")
    tool = ToolStart(ROOT, "c1", "bash", {})
    first = list(narrator.tell([AgentStart(ROOT), MessageStart(ROOT), MessageUpdate(ROOT, delta), tool]))
    assert {"message_start", "tool_execution_start"} <= {record["type"] for record in first}
    assert list(narrator.tell([MessageStart(ROOT, (delta,)), tool])) == []
