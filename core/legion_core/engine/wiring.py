"""What an engine is made of. A new feature or backend is one file, and one line here."""

from functools import partial

from legion_core.agent.context import Driver
from legion_core.board.feature import Board
from legion_core.engine.check import Checks
from legion_core.engine.cluster_backend import ClusterBackend
from legion_core.engine.controls import Controls, diagnose
from legion_core.engine.conversation import Conversation
from legion_core.engine.folder_rules import FolderRules
from legion_core.engine.mcp_tools import McpTools
from legion_core.engine.neighbours import Visit, tell_neighbours
from legion_core.engine.notify import Notifier
from legion_core.engine.pi_backend import PiBackend
from legion_core.engine.root_state import RootCommands
from legion_core.engine.setup import Setup
from legion_core.engine.walls import Walls
from legion_core.guests.feature import Guests
from legion_core.peers.feature import Peers
from legion_core.permissions.feature import HookFeature, Permissions
from legion_core.permissions.modes import Modes
from legion_core.personas.feature import Panels, Personas
from legion_core.protocol.board import StartPlan
from legion_core.squads.feature import Squads
from legion_core.squads.mr_commands import MrCommands
from legion_core.squads.races.feature import Races
from legion_core.supervisor.lifecycle import Lifecycle
from legion_core.supervisor.mail import Mailbox
from legion_core.supervisor.node_context import NodeContext
from legion_core.supervisor.scout_guard import ScoutGuard
from legion_core.supervisor.subagent import Delegation
from legion_core.undo.feature import UndoFeature


def wire(supervisor: Lifecycle, conversation: Conversation, setup: Setup, squads: Squads, visit: Visit) -> None:
    pi = PiBackend(supervisor)
    cluster = ClusterBackend(squads)
    board = Board(supervisor, squads)
    races = Races(squads)
    peers = Peers(supervisor)
    modes = Modes(supervisor, dispatch=lambda plan: board.plans.start(StartPlan(goal=""), plan))
    guests = Guests(supervisor, modes.wait_out_plan)
    squads.remote["cluster"] = lambda: cluster.cluster
    supervisor.backends = {
        "inprocess": partial(_own_loop, forked=False),
        "rpc": partial(_own_loop, forked=True),
        "pi": pi.start,
        "acp": guests.start,
        "cluster": lambda context: cluster.cluster.start(context),
        "plan": lambda context: board.plans.drive(context),
        "race": races.drive,
    }
    # Each hook is called on the features in this order, which is also the order of their tools in a request.
    supervisor.features += [
        conversation,  # first: `restore` chooses the root's model, and no other feature may shadow its commands
        setup,
        races,  # before all that judge a launch, since it makes a node with no model of one with `attempts`
        HookFeature(supervisor),  # before the rules, which judge a call as a hook has amended it
        modes,
        Permissions(supervisor, modes),
        Walls(supervisor),  # after the rules, which may allow a host
        Delegation(supervisor, lambda: diagnose(supervisor)),
        Mailbox(supervisor),
        ScoutGuard(supervisor),
        FolderRules(supervisor),
        Personas(supervisor),
        Panels(supervisor),
        pi,
        cluster,  # before squads: it asks for the worktree that they cut, and brings back the work that they check
        squads,
        MrCommands(squads),
        Checks(squads),
        board.tasks,  # after squads: a task follows from how its worker's checks and review came out
        board,
        board.actions,
        peers.inbox,  # before the exchange, which as it closes tells senders of what the inbox has refused
        peers,
        McpTools(supervisor),
        guests,
        UndoFeature(supervisor, partial(tell_neighbours, supervisor, visit)),
        conversation.background,
        Controls(supervisor),
        RootCommands(supervisor),
        Notifier(supervisor),
    ]


async def _own_loop(context: NodeContext, *, forked: bool) -> Driver:
    return context.agent(await context.executor(forked=forked))
