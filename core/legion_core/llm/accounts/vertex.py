"""Google's Vertex AI, for Gemini and for Claude."""

from typing import Any
from urllib.parse import quote

from legion_core.config.clouds import CLOUDS, vertex_location
from legion_core.config.model import Credentials, Model
from legion_core.llm.accounts.account import CloudAccount
from legion_core.llm.request import HttpRequest, ModelError, Outgoing

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_CLAUDE_VERSION = "vertex-2023-10-16"  # Vertex's name for the version that the adapter speaks


class Vertex(CloudAccount):
    """Sends a token from the application default credentials, unless there is an API key, which serves for Gemini."""

    extra = CLOUDS["google-vertex"].extra
    cure = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
    _identity: Any = None
    _project: str | None = None

    async def authorised(self, model: Model, post: HttpRequest, credentials: Credentials) -> Outgoing:
        claude = model.api == "anthropic-messages"
        if credentials.key and not claude:
            post.path = f"/publishers/google{post.path}"
            return await super().authorised(model, post, credentials)
        env = credentials.env
        post.headers.pop("x-api-key", None)
        identity = await self.ask_library(lambda: self._fresh_identity(env))
        post.headers |= credentials.use_token(identity.token)
        if identity.quota_project_id:
            post.headers["x-goog-user-project"] = identity.quota_project_id
        project = env.get("GOOGLE_CLOUD_PROJECT") or env.get("ANTHROPIC_VERTEX_PROJECT_ID") or self._project
        if not project:
            raise ModelError("refused", f"{model.name} needs a project. Set GOOGLE_CLOUD_PROJECT.")
        publishers = f"/projects/{project}/locations/{vertex_location(env)}/publishers"
        if claude:
            post.path = f"{publishers}/anthropic/models/{quote(post.body.pop('model'), safe='@')}:streamRawPredict"
            post.body["anthropic_version"] = _CLAUDE_VERSION
        else:
            post.path = f"{publishers}/google{post.path}"
        return await super().authorised(model, post, credentials)

    async def renew(self, refused: Credentials) -> bool:
        had_token = self._identity is not None
        self._identity = None
        return had_token or await super().renew(refused)

    def _fresh_identity(self, env: dict[str, str]) -> Any:
        import google.auth
        from google.auth.transport.requests import Request

        identity = self._identity
        if identity is None and (file := env.get("GOOGLE_APPLICATION_CREDENTIALS")):
            identity, self._project = google.auth.load_credentials_from_file(file, _SCOPES)
        elif identity is None:
            identity, self._project = google.auth.default(_SCOPES)
        if not identity.valid:
            identity.refresh(Request())
        self._identity = identity
        return identity
