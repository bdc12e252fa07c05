"""The `agent-client-protocol` package's JSON-RPC modules, without its `__init__`.

That builds 350 models, which takes half a second, and a client needs none. The package itself is left as it is.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acp.connection import Connection
    from acp.exceptions import RequestError
    from acp.meta import PROTOCOL_VERSION
else:
    __path__ = find_spec("acp").submodule_search_locations  # so its modules are this one's
    from legion_core.guests.sdk.connection import Connection
    from legion_core.guests.sdk.exceptions import RequestError
    from legion_core.guests.sdk.meta import PROTOCOL_VERSION

__all__ = ["PROTOCOL_VERSION", "Connection", "RequestError"]
