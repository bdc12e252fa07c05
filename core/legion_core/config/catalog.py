"""Which models can be used, and with what credentials: `models.json`, `auth.json` and the built-in providers."""

import fnmatch
import os
from contextlib import suppress
from pathlib import Path

from legion_core.config import chatgpt, providers
from legion_core.config.clouds import CLOUDS, azure_resource, cloud_route, cloud_variables
from legion_core.config.fields import address_problem
from legion_core.config.files import merged
from legion_core.config.guests import ACP, KNOWN, Guest, guest_of
from legion_core.config.model import Credentials, Model, Price, split_level
from legion_core.config.models_file import Login, ModelKeys, ProviderEntry, read_logins, read_providers
from legion_core.config.notes import Notes
from legion_core.config.role import Role
from legion_core.config.secrets import Secrets, looks_secret, unset
from legion_core.config.settings import Settings
from legion_core.protocol.describe import names
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.messages import Level

THROUGH_PI = "pi"  # the `api` of a model that Legion can't call itself
_GATEWAY_TOKEN = "$ANTHROPIC_AUTH_TOKEN"  # how gateways for Claude are given their key


class _Provider:
    """All that the files and the environment say about one provider."""

    def __init__(self, name: str, entry: ProviderEntry, login: Login | None, file: Path, settings: Settings) -> None:
        self.name = name
        self.entry = entry
        self.builtin = providers.BUILTINS.get(name)
        self._settings = settings
        self.cloud = None if entry.api else CLOUDS.get(name)
        self.env = (cloud_variables(name) if self.cloud else {}) | (login.env if login else {})
        self.base_url = entry.base_url or providers.address_in_environment(name, self.env)
        self.is_server = bool(entry.api and entry.base_url and not entry.models)  # it is asked for its models
        # Whether it takes any model id.
        self.open = bool(self.builtin or login or name in providers.PI_VARIABLES or self.is_server)

        variable = self.cloud.key_variable if self.cloud else self.builtin and self.builtin.variable
        keys = [key for key in (login and login.key, entry.api_key, variable and f"${variable}") if key]
        self.auth_header = entry.auth_header
        if name == "anthropic" and self.base_url and not unset(_GATEWAY_TOKEN, self.env):
            keys.insert(0, _GATEWAY_TOKEN)
            self.auth_header = True
        self.key = next((key for key in keys if not unset(key, self.env)), None)

        pi_has_key = not self.cloud and any(os.environ.get(other) for other in providers.PI_VARIABLES.get(name, ()))
        subscribed = login is not None and login.type != "api_key"
        self.through_pi = subscribed or (pi_has_key and not self.key and not entry.api)
        self.problem = self._problem(keys, file)

        listed = {model.id: model for model in entry.models if model.type == "chat"}
        self.ids = list(dict.fromkeys([*listed, *(self.builtin.models if self.builtin else ())]))
        self.entries: dict[str, ModelKeys] = {**listed, **entry.model_overrides}

    def _problem(self, keys: list[str], file: Path) -> str | None:
        """Why it can't be used."""
        if self.base_url and not self.entry.base_url and (problem := address_problem(self.base_url)):
            return f"{providers.ADDRESS_VARIABLES[self.name][0]} {problem}."
        if self.name == "azure" and self.cloud and not (self.base_url or azure_resource(self.env)):
            return "azure has no address: set AZURE_OPENAI_RESOURCE_NAME or AZURE_OPENAI_BASE_URL."
        if self.key or self.through_pi or self.cloud:
            return None
        if keys or (self.name in providers.PI_VARIABLES and not self.entry.api):
            needed = unset(keys[0], self.env)[0] if keys else providers.PI_VARIABLES[self.name][0]
            return f"{self.name} has no key: set {needed}, or put a key in {file.with_name('auth.json')}."
        return None

    def model(self, model_id: str) -> Model:
        own = self.entries.get(model_id) or ModelKeys()
        api = own.api or self.entry.api or (self.builtin and self.builtin.api)
        base_url = own.base_url or self.base_url or (self.builtin.base_url if self.builtin else None)
        route = cloud_route(self.name, model_id, base_url, self.env) if self.cloud and not api else None
        if route:
            api, base_url = route
        rates = own.cost.stated() if own.cost else {}
        return Model(
            provider=self.name,
            id=model_id,
            api=api if api and base_url and not self.through_pi else THROUGH_PI,
            base_url=(base_url or "").rstrip("/"),
            builtin=bool(self.cloud or (self.builtin and self.builtin.variable)),
            account=self.name if route else None,
            compat=merged(self.entry.compat, own.compat),
            reasoning=own.reasoning,
            thinking_level_map=own.thinking_level_map,
            images="image" in own.input and not self._settings.images.block_images,
            context_window=own.context_window,
            max_tokens=own.max_tokens,
            price=Price(**rates) if own.cost else None,
            unstated_rates=tuple(name for name in Price.__struct_fields__ if name not in rates),
            price_tiers={tier.input_tokens_above: tier.stated() for tier in (own.cost.tiers if own.cost else ())},
            thinking_budgets=self._settings.thinking_budgets,
            sampling=own.sampling_params,
            sampling_by_level=own.sampling_params_by_thinking_level,
        )

    def lacks_address(self) -> bool:
        listed = (self.entries[model_id] for model_id in self.ids if model_id in self.entries)
        whole = all((own.api or self.entry.api) and (own.base_url or self.entry.base_url) for own in listed)
        return not self.open and not whole


class _Plan(_Provider):
    """The models of the ChatGPT plan that the user has signed in with."""

    def __init__(self, entry: ProviderEntry, file: Path, settings: Settings) -> None:
        super().__init__(chatgpt.PROVIDER, entry, None, file, settings)
        self.sign_in = chatgpt.read_sign_in()
        self.open = True
        self.ids = list(dict.fromkeys([*self.ids, *self.sign_in.models]))
        if not self.sign_in.refresh_token:
            self.problem = "Sign in with ChatGPT first: use /login, or `legion login`."

    def model(self, model_id: str) -> Model:
        model = super().model(model_id)
        model.api = "openai-responses"
        model.base_url = model.base_url or providers.BUILTINS["openai"].base_url
        model.account = self.name
        model.context_window = model.context_window or self.sign_in.models.get(model_id)
        return model


class Catalog:
    """Finds models by name, and gives their credentials. What is wrong with its files is added to `notes`."""

    def __init__(self, folder: Path, settings: Settings, secrets: Secrets, notes: Notes) -> None:
        self._file = folder / "models.json"
        self._settings = settings
        self._secrets = secrets
        entries = read_providers(self._file, notes)
        logins = read_logins(folder / "auth.json", notes)
        self._providers = {
            name: _Provider(name, entries.get(name) or ProviderEntry(), logins.get(name), self._file, settings)
            for name in dict.fromkeys([*entries, *providers.BUILTINS, *logins])
        }
        plan = entries.get(chatgpt.PROVIDER) or ProviderEntry()
        if not plan.api:  # else it is the user's own name for a server
            self._providers[chatgpt.PROVIDER] = signed_in = _Plan(plan, self._file, settings)
            secrets.values.update(signed_in.sign_in.tokens)
        for name in entries:
            if self._providers[name].lacks_address():
                notes.fail(self._file, f'providers.{name} needs a baseUrl and an api, such as "openai-completions"')
        self._record_secrets(logins)
        self.guests = {guest.name: guest for guest in KNOWN}

    def add_guests(self, roles: list[Role]) -> None:
        self.guests |= {guest.name: guest for guest in (guest_of(role) for role in roles if role.command)}

    def guest(self, model_id: str) -> Guest:
        """For `NAME`, or `NAME/MODEL`, which also chooses among that agent's own models."""
        name = model_id.partition("/")[0].lower()
        if name not in self.guests:
            raise Refusal("MODEL_NOT_FOUND", f"No agent is named {name!r}. The agents are: {', '.join(self.guests)}.")
        if not self.guests[name].is_installed:
            raise Refusal("START_FAILED", self.guests[name].missing)
        return self.guests[name]

    def resolve(self, text: str, provider: str | None = None) -> tuple[Model, Level | None]:
        """The model that `provider/id[:level]`, or a bare name, stands for."""
        name, level = split_level(text)
        if provider:
            return self.find(f"{provider}/{name.removeprefix(provider + '/')}"), level
        return self.find(name), level

    def find(self, name: str) -> Model:
        """As `resolve`, for a name with no level."""
        if name.startswith(f"{ACP}/"):
            self.guest(name.removeprefix(f"{ACP}/"))
        matches = self.matches(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise Refusal("MODEL_NOT_FOUND", f"{name!r} could be any of {_names(matches)}. Give the whole name.")
        provider = self._provider(name.partition("/")[0]) if "/" in name else None
        cure = f"Usable: {_names(self.usable())}. More can be added in {self._file}."
        if provider and provider.problem:
            cure = provider.problem
        raise Refusal("MODEL_NOT_FOUND", f"No usable model is named {name!r}. {cure}")

    def matches(self, name: str) -> list[Model]:
        """The usable models that a name could mean: by whole name, else id, else family, else part of an id."""
        prefix, slash, model_id = name.partition("/")
        if prefix == ACP and model_id.partition("/")[0].lower() in self.guests:
            return [Model(provider=ACP, id=model_id, api=ACP, base_url="")]
        provider = self._provider(prefix) if slash else None
        if provider and not provider.problem and model_id:
            model_id = next((known for known in provider.ids if known.lower() == model_id.lower()), model_id)
            return [provider.model(model_id)] if provider.open or model_id in provider.ids else []
        usable = self.usable()
        word = name.lower()
        exact = [model for model in usable if model.id.lower() == word]
        if exact or slash or not word:
            return exact if provider is None else []
        for other in self._providers.values():
            family = other.builtin and other.builtin.family
            if family and not other.problem and word.startswith(family) and any(map(str.isdigit, word)):
                return [other.model(name)]
        return [model for model in usable if word in model.id.lower()]

    def usable(self) -> list[Model]:
        """The models that are known by name and have credentials. A built-in provider takes other ids too."""
        chosen = self._provider(self._settings.default_provider or "")
        default_id = self._settings.default_model
        ids = {provider: list(provider.ids) for provider in self._providers.values()}
        if chosen and chosen.open and default_id:
            ids.setdefault(chosen, []).append(split_level(default_id)[0].removeprefix(chosen.name + "/"))
        return [own.model(name) for own, known in ids.items() if not own.problem for name in dict.fromkeys(known)]

    def servers(self, also: str | None = None) -> list[Model]:
        """A nameless model of each server that the user has pointed to and whose models no file lists."""
        ollama = self._providers["ollama"]
        wants_ollama = ollama.base_url or ollama.name in (self._settings.default_provider, also)
        asked = (own for own in self._providers.values() if own.is_server or (own is ollama and wants_ollama))
        return [own.model("") for own in asked if not own.problem]

    def add_served(self, provider: str, ids: list[str]) -> None:
        own = self._providers[provider]
        own.ids = list(dict.fromkeys([*own.ids, *ids]))

    def default(self) -> tuple[Model, Level | None] | None:
        """The root's model; None if there is no model at all. A default that can't be used is never swapped unasked."""
        settings = self._settings
        usable = self.usable()
        try:
            model, level = self._enabled_default() or self._stated_default(usable)
        except Refusal as refusal:
            if not usable:
                return None
            cure = "Change defaultProvider and defaultModel in settings.json, or pass --model."
            raise BadSetup(f"The default model can't be used. {refusal.message} {cure}") from None
        return model, level or settings.model_thinking_levels.get(model.name) or settings.default_thinking_level

    def enabled(self) -> list[tuple[Model, Level | None]]:
        """The models that `enabledModels` matches, in its order, each with the level written there."""
        found: dict[str, tuple[Model, Level | None]] = {}
        for written in self._settings.enabled_models:
            pattern, level = split_level(written)
            if "*" in pattern or "?" in pattern:
                spellings = ((model, (model.name.lower(), model.id.lower())) for model in self.usable())
                matches = [model for model, both in spellings if fnmatch.filter(both, pattern.lower())]
            else:
                matches = self.matches(pattern)[:1]
            for model in matches:
                found.setdefault(model.name, (model, level))
        return list(found.values())

    def missing_keys(self) -> list[str]:
        """Why each provider that the user has given a key, or has chosen, can't be used."""
        chosen = self._provider(self._settings.default_provider or "")
        return [own.problem for own in self._providers.values() if own.problem and (own.entry.api_key or own is chosen)]

    def _enabled_default(self) -> tuple[Model, Level | None] | None:
        """As in Pi: the stated default if it is enabled, and otherwise the first that is."""
        if not (enabled := self.enabled()):
            return None
        with suppress(Refusal):
            stated, level = self._stated_default([model for model, _ in enabled])
            return next(((model, own or level) for model, own in enabled if model.name == stated.name), enabled[0])
        return enabled[0]

    def _stated_default(self, usable: list[Model]) -> tuple[Model, Level | None]:
        provider = self._settings.default_provider
        name = self._settings.default_model
        if name:
            return self.resolve(name, provider)
        for model in usable:
            if not provider or model.provider.lower() == provider.lower():
                return model, None
        raise Refusal("MODEL_NOT_FOUND", f"No model of {provider} is usable.")

    def has_key(self, model: Model) -> bool:
        provider = self._provider(model.provider)
        return bool(provider and provider.key)

    async def credentials(self, model: Model) -> Credentials:
        if model.api == ACP:  # it has a login of its own
            return Credentials(None, {})
        provider = self._provider(model.provider)
        if provider is None or provider.problem:
            raise Refusal("MODEL_NOT_FOUND", (provider and provider.problem) or f"{model.provider} is not configured.")
        resolve = self._secrets.resolve
        key = None
        if provider.key:
            key = (await resolve(provider.key, f"the key of {provider.name}", provider.env)).strip()
            if not key.isprintable():
                raise BadSetup(f"The key of {provider.name} must be one line of text")
        own = provider.entries.get(model.id)
        headers = {"Authorization": f"Bearer {key}"} if key and provider.auth_header else {}
        for name, written in (provider.entry.headers | (own.headers if own else {})).items():
            headers[name] = await resolve(written, f"the header {name} of {provider.name}", provider.env)

        async def renew() -> bool:
            self._secrets.forget([key, *headers.values()])
            fresh = await self.credentials(model)
            return (fresh.key, fresh.headers) != (key, headers)

        return Credentials(key, headers, renew, self._secrets.values, provider.env)

    def _provider(self, name: str) -> _Provider | None:
        known = next((own for own in self._providers.values() if own.name.lower() == name.lower()), None)
        if known is None and name in providers.PI_VARIABLES:
            return _Provider(name, ProviderEntry(), None, self._file, self._settings)
        return known

    def _record_secrets(self, logins: dict[str, Login]) -> None:
        for variable in providers.KEY_VARIABLES:
            self._secrets.add_variable(variable)
        for login in logins.values():
            self._secrets.add(login.key or "")
            for value in (login.access, login.refresh, *(v for name, v in login.env.items() if looks_secret(name))):
                self._secrets.add_value(value or "")
        for provider in self._providers.values():
            self._secrets.add(provider.entry.api_key or "")
            for own in (provider.entry, *provider.entries.values()):
                for name, written in own.headers.items():
                    if looks_secret(name):
                        self._secrets.add(written)


def _names(models: list[Model]) -> str:
    return names((model.name for model in models), most=20)
