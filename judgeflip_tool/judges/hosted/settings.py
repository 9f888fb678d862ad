"""Where a hosted judge's calls go, with which key and which parameters."""

import datetime
import json
import os
import re
from fnmatch import fnmatchcase
from typing import Annotated, Any
from urllib.parse import urlsplit

import pydantic

from judgeflip_tool.judges.formats import Asking
from judgeflip_tool.judges.readers import GRAMMARS
from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.files import DATA, fingerprint, read_toml

OWN_SERVER_KEY = "JUDGEFLIP_API_KEY"
_HeaderName = Annotated[str, pydantic.Field(pattern=r"^[A-Za-z0-9_-]+$")]
_ROOM_TO_EXPLAIN = 2000
_VARIABLE = re.compile(r"\$\{(\w+)\}")
# A secret header is known by its last word, so that x-portkey-provider is no key. A "virtual" key
# or a routing key chooses the model.
_SECRET_HEADER = re.compile(
    r"(^|[-_])(\w*(key|token|secret)|auth\w*|cookie|password|signature)$", re.IGNORECASE
)
_ROUTING_HEADER = re.compile(r"virtual|model|provider|rout|config|deployment", re.IGNORECASE)
_THINKING_OFF = re.compile(
    r'"(type": "disabled"|(reasoning_)?effort": "none"|(enable_thinking|enabled|think)": false)'
)


class HostedSettings(Asking):
    #: The model's name at its provider, which the SPEC gives.
    model: str
    #: The provider, which the SPEC gives too.
    provider: str
    #: The address of another server.
    base_url: str | None = None
    #: The variable that holds the key. By default it is the provider's own, or `JUDGEFLIP_API_KEY`
    #: for any other server.
    key_env: str | None = None
    #: How the model is asked. It is `generic`, unless the model is named like a guard that we know.
    format: str
    #: More headers. A value may name an environment variable as `${NAME}`, and no value is saved. A
    #: header may choose the model, so a changed one makes a new judge. You can still rotate a
    #: credential, whose name ends in a word such as `key`, `token` or `auth` and does not speak of
    #: routing, as `x-portkey-virtual-key` does.
    headers: dict[_HeaderName, str] = pydantic.Field(default_factory=dict)
    #: Sent with each call as you write them, on top of our defaults for the model. A model that
    #: thinks may answer with 4,000 tokens by default, and any other with 32.
    parameters: dict[str, Any] = pydantic.Field(default_factory=dict)
    #: The names of default parameters to leave out.
    drop_parameters: list[str] = pydantic.Field(default_factory=list)
    #: USD for a million tokens, as `[INPUT, OUTPUT]`. A write to a prompt cache costs 1.25 times
    #: the input, unless you add a third price. A read from a cache is charged as plain input, so
    #: your bill may be lower than ours.
    price: tuple[pydantic.NonNegativeFloat, ...] | None = pydantic.Field(
        None, min_length=2, max_length=3
    )
    #: The calls in flight.
    concurrency: int = pydantic.Field(8, ge=1, le=512)
    #: The seconds that a whole call may take.
    timeout: pydantic.PositiveFloat = 120
    #: How often a failed call is tried again. If you do not set it, a throttled call gets three
    #: more. `Retry-After` is honoured for up to 15 minutes.
    retries: pydantic.NonNegativeInt = 6
    #: The seconds before the first retry. Each later wait is about twice as long.
    first_wait: pydantic.PositiveFloat = 0.5
    #: The date on which the provider shuts the model down, for a warning.
    retires: datetime.date | None = None
    #: The judge that this warning suggests.
    successor: str | None = None

    @property
    def sent_parameters(self) -> dict[str, Any]:
        return {
            key: value for key, value in self.parameters.items() if key not in self.drop_parameters
        }

    @property
    def output_limit(self) -> int | None:
        return self.sent_parameters.get(
            "max_completion_tokens", self.sent_parameters.get("max_tokens")
        )


def with_model_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    """Fill in what hosted-models.toml knows of this model.

    The judge's own parameters go on top of its defaults.
    """
    defaults: dict[str, Any] = {}
    parameters = fields.get("parameters", {})
    model = str(fields.get("model")).lower()
    thinking_is_off = _THINKING_OFF.search(json.dumps(parameters, default=str))
    for rule in read_toml(DATA / "hosted-models.toml")["rule"]:
        is_named = any(fnmatchcase(model, pattern) for pattern in rule.pop("models"))
        if rule.pop("while_thinking", False) and thinking_is_off:
            continue
        if is_named and rule.pop("provider", fields["provider"]) == fields["provider"]:
            defaults = rule | defaults

    limits = [name for name in defaults["parameters"] if name.startswith("max_")]
    if fields.get("reader", "rubric") not in GRAMMARS:
        # Other people's prompts ask for reasons before the verdict.
        for name in limits:
            defaults["parameters"][name] = max(defaults["parameters"][name], _ROOM_TO_EXPLAIN)
    if isinstance(parameters, dict):
        if "max_tokens" in parameters or "max_completion_tokens" in parameters:
            # Servers refuse a request that has both, so the default limit goes.
            for name in limits:
                del defaults["parameters"][name]
        fields = fields | {"parameters": defaults["parameters"] | parameters}
    return defaults | fields


class Endpoint:
    """A provider's key is used for that provider's own address alone.

    Any other server has a variable of its own.
    """

    def __init__(self, settings: HostedSettings, providers: dict[str, dict[str, Any]]) -> None:
        if settings.provider not in providers:
            raise unknown("provider", settings.provider, providers)
        self.url = (settings.base_url or providers[settings.provider]["base_url"]).rstrip("/")
        try:
            parts = urlsplit(self.url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise InputError(
                "A base URL must look like http://HOST:PORT/PATH or https://HOST/PATH."
            )
        if parts.username or parts.password or parts.query:
            raise InputError(
                "A base URL is saved with the run, so it may hold no key or query. Use "
                f"{OWN_SERVER_KEY}."
            )
        self.host = parts.netloc
        owners = {
            name: entry
            for name, entry in providers.items()
            if urlsplit(entry["base_url"])[:2] == parts[:2]
        }
        self.provider = next(iter(owners), None)
        its_key = owners[self.provider]["key_env"] if self.provider else OWN_SERVER_KEY
        self.key_env = settings.key_env or its_key
        self._headers = settings.headers
        self._variables = _VARIABLE.findall(" ".join(settings.headers.values()))
        providers_keys = {entry["key_env"] for entry in providers.values()}
        for variable in [self.key_env, *self._variables]:
            if variable != its_key and variable in providers_keys:
                raise InputError(
                    f"{variable} is another provider's key, and is never sent to {self.host}. Use "
                    f"{its_key}."
                )
        # What is known of the provider's ways. They hold behind a proxy too.
        self.ways = providers[self.provider or settings.provider]
        self.needs_key = bool(self.provider or settings.key_env)

    def key(self) -> str:
        key = os.environ.get(self.key_env, "").strip()
        if self.needs_key and not key:
            raise InputError(f"Set {self.key_env} to call {self.host}. --dry-run needs no key.")
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{self.key_env} holds a character that no key has. Paste it again.")
        return key

    def key_refusal(self) -> str:
        """What the server turned down, naming only the credentials that it was sent."""
        sent = []
        if os.environ.get(self.key_env, "").strip():
            sent.append(f"the key in {self.key_env}")
        sent += [f"the header {name}" for name in self._headers if _SECRET_HEADER.search(name)]
        if sent:
            return f"refused {' or '.join(sent)}"
        return f"wants a key, but {self.key_env} is not set. Put this server's key there"

    def headers(self) -> dict[str, str]:
        for variable in self._variables:
            if not os.environ.get(variable, "").strip():
                raise InputError(
                    f"Set {variable}, which a header of this judge names. --dry-run does not need "
                    "it."
                )
        headers = {
            name: _VARIABLE.sub(lambda variable: os.environ[variable[1]].strip(), value).strip()
            for name, value in self._headers.items()
        }
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise InputError(f"The header {name} holds a character that no header may have.")
        return headers

    def header_marks(self) -> dict[str, str]:
        """For the judge's identity.

        A header may choose the model, but any may be a secret, so each is hashed.
        """
        return {
            name.lower(): fingerprint(os.path.expandvars(value), 8)
            for name, value in self._headers.items()
            if _ROUTING_HEADER.search(name) or not _SECRET_HEADER.search(name)
        }

    def without_secrets(self, text: str) -> str:
        secrets = [
            os.environ.get(variable, "").strip() for variable in [self.key_env, *self._variables]
        ]
        secrets += [
            value.rpartition(" ")[2]
            for name, value in self._headers.items()
            if _SECRET_HEADER.search(name)
        ]
        for secret in secrets:
            text = text.replace(secret, "[key]") if len(secret) >= 8 else text
        return text
