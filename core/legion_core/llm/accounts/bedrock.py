"""Amazon Bedrock, whose runtime endpoint speaks Anthropic's API and OpenAI's."""

from typing import Any

from msgspec.structs import replace

from legion_core.config.clouds import CLOUDS
from legion_core.config.model import Credentials, Model
from legion_core.llm.accounts.account import CloudAccount
from legion_core.llm.request import HttpRequest, ModelError, Outgoing


class Bedrock(CloudAccount):
    """Signs each request with the AWS profile's credentials, unless there is a Bedrock API key."""

    extra = CLOUDS["amazon-bedrock"].extra
    cure = "Run `aws sso login` or `aws configure`, or set AWS_BEARER_TOKEN_BEDROCK."
    _session: Any = None

    async def authorised(self, model: Model, post: HttpRequest, credentials: Credentials) -> Outgoing:
        region = credentials.env.get("AWS_REGION") or credentials.env.get("AWS_DEFAULT_REGION")
        region = region or await self.ask_library(lambda: self._profile(credentials).get_config_variable("region"))
        if not region:
            raise ModelError("refused", f"{model.name} needs a region. Set AWS_REGION.")
        model = replace(model, base_url=model.base_url.replace("{region}", region))
        outgoing = await super().authorised(model, post, credentials)
        if credentials.key:
            return outgoing
        keys = await self.ask_library(lambda: self._keys(credentials))
        credentials.masked.update(filter(None, (keys.secret_key, keys.token)))
        return _signed(outgoing, keys, region)

    async def renew(self, refused: Credentials) -> bool:
        self._session = None  # the user may have signed in again since the files were read
        return not refused.key or await super().renew(refused)

    def _profile(self, credentials: Credentials) -> Any:
        from botocore.session import Session

        if self._session is None:
            self._session = Session(profile=credentials.env.get("AWS_PROFILE"))
            if key := credentials.env.get("AWS_ACCESS_KEY_ID"):
                secret = credentials.env.get("AWS_SECRET_ACCESS_KEY")
                self._session.set_credentials(key, secret, credentials.env.get("AWS_SESSION_TOKEN"))
        return self._session

    def _keys(self, credentials: Credentials) -> Any:
        found = self._profile(credentials).get_credentials()
        if found is None:
            raise LookupError("the AWS profile has none")
        return found.get_frozen_credentials()


def _signed(outgoing: Outgoing, keys: Any, region: str) -> Outgoing:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    request = AWSRequest("POST", outgoing.url, {"content-type": "application/json"} | outgoing.headers, outgoing.body)
    SigV4Auth(keys, "bedrock", region).add_auth(request)
    return replace(outgoing, headers=dict(request.headers))
