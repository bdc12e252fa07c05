"""Asks the user's own servers for their models, with no session."""

from contextlib import aclosing

from legion_core.config.load import Config
from legion_core.config.model import Credentials, Model
from legion_core.config.settings import RetrySettings
from legion_core.llm.gateway import Gateway


async def discover_models(config: Config) -> None:
    async with aclosing(Gateway(config.settings.retry, config.models.credentials)) as gateway:
        await gateway.discover(config.models)


async def models_at(base_url: str) -> list[str]:
    """For a server that is not configured yet."""

    async def no_key(model: Model) -> Credentials:
        return Credentials(None, {})

    async with aclosing(Gateway(RetrySettings(), no_key)) as gateway:
        return await gateway.discovery.models_of(Model(provider="", id="", api="", base_url=base_url))
