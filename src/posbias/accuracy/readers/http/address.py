"""Where requests go and with which key, and what of that may be saved or shown."""

import os
import re
from base64 import b64encode
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from posbias.accuracy.readers.http.secrets import MASK, Secrets, has_secret_name, looks_secret, texts_in
from posbias.errors import InputError
from posbias.runs.storage.rows import fingerprint

_OPENAI_KEY = "OPENAI_API_KEY"
_OPENAI_ORIGIN = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?", re.IGNORECASE)
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_PLAIN_SEGMENT = re.compile(
    r"v\d(\.?\d|alpha\d?|beta\d?)?|api|openai|chat|completions|deployments|inference|models|proxy"
)
"""Any other part of a path may be a key, as some gateways have it."""


class Address:
    def __init__(self, base_url: str, api_key_env: str | None, body: dict[str, Any]) -> None:
        """`body` has the further fields of each request."""
        try:
            parts = urlsplit(base_url.strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InputError("--base-url must be an address such as http://127.0.0.1:8000/v1.")
        endpoint = re.search(r"(/chat)?/completions/?$", parts.path)
        self.names_completions = endpoint is not None and not endpoint[1]
        """Whether the address itself names the endpoint of base models."""
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._base = origin + parts.path[: endpoint.start() if endpoint else None].rstrip("/")
        self._query = f"?{parts.query}" if parts.query else ""

        is_openai = bool(_OPENAI_ORIGIN.fullmatch(origin))
        self._variable = api_key_env or (_OPENAI_KEY if is_openai else None)
        key = _key_in(self._variable)
        self.headers = _openai_headers() if is_openai else {}
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        basic = b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        if basic or key:
            self.headers["Authorization"] = f"Basic {basic}" if basic else f"Bearer {key}"

        query = parse_qsl(parts.query, keep_blank_values=True)
        texts = [*texts_in(body), *((value, has_secret_name(name)) for name, value in query)]
        known = [key, os.environ.get(_OPENAI_KEY, "").strip(), password or user, *self.headers.values()]
        known += [text for text, is_secret in texts if is_secret]
        segments = parts.path.split("/")
        doubtful = [text for text, _ in texts if looks_secret(text)]
        doubtful += [name for name, value in query if not value]
        doubtful += [unquote(segment) for segment in segments if not _PLAIN_SEGMENT.fullmatch(segment)]
        if self._variable and not key and not self._variable.isupper():  # perhaps the key itself, by mistake
            doubtful.append(self._variable)
        self.secrets = Secrets([*known, *doubtful])
        shown = [one if not one or (_PLAIN_SEGMENT.fullmatch(one) and one not in known) else MASK for one in segments]
        self.public = origin + "/".join(shown)
        """Without any user, password, query or key."""
        # A key may be replaced within a run. Any other change of what is not saved must be noticed.
        others = [[name, value] for name, value in sorted(query) if not has_secret_name(name)]
        self.digest = fingerprint([Secrets(known).in_value({"path": segments, "query": others, "body": body})])

    def url(self, *, chat: bool) -> str:
        return f"{self._base}{'/chat' if chat else ''}/completions{self._query}"

    @property
    def key_advice(self) -> str:
        """What to do about a refusal. The variable is named only if it exists, since its name may be the key."""
        if self._variable and _key_in(self._variable):
            return f"Check the key in {self._variable}, or name another variable with --api-key-env."
        if self._variable == _OPENAI_KEY:
            return f"Set {_OPENAI_KEY}, or name another variable with --api-key-env."
        if self._variable:
            return "No key was sent, since --api-key-env names no variable that is set. Give a name, and not the key."
        return (
            f"Put the key into an environment variable, and name that with --api-key-env. {_OPENAI_KEY} goes only to "
            "OpenAI unless you name it."
        )


def _key_in(variable: str | None) -> str:
    if variable is None:
        return ""
    if not isinstance(variable, str) or not (variable.isidentifier() or variable in os.environ):
        raise InputError("--api-key-env takes the name of an environment variable, and not the key. Leave out the $.")
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {variable} has characters that no key has. Set it again.")
    return key


def _openai_headers() -> dict[str, str]:
    """As OpenAI's own library reads them from the environment."""
    custom = (line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
    headers = {header: os.environ.get(variable, "") for header, variable in _OPENAI_HEADERS.items()}
    headers.update({name.strip(): value for name, _, value in custom})
    return {name: value.strip() for name, value in headers.items() if value.strip()}
