"""A server's address, and the secrets that must not be saved or shown."""

import os
import re
from urllib.parse import parse_qsl, urlsplit

from posbias.errors import InputError

_SECRET_NAME = re.compile("key|token|secret|sig|code|pass", re.IGNORECASE)


class Address:
    def __init__(self, base_url: str, api_key_env: str) -> None:
        try:
            parts = urlsplit(base_url.strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InputError("--base-url must be an address such as http://127.0.0.1:8000/v1.")
        endpoint = re.search(r"(/chat)?/completions/?$", parts.path)
        self.base = f"{parts.scheme}://{parts.netloc}{parts.path[: endpoint.start() if endpoint else None]}"
        self.query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self.names_completions = endpoint is not None and not endpoint[1]
        """Whether the address itself names the endpoint of base models."""
        self.public = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        """Without any user, password or query."""
        self.key, self.key_name = os.environ.get(api_key_env, "").strip(), api_key_env
        if not (self.key.isascii() and self.key.isprintable()):
            raise InputError(f"The key in {api_key_env} has characters that no key has. Set it again.")
        secrets = [self.key, parts.password or "", *(v for name, v in self.query.items() if _SECRET_NAME.search(name))]
        # A placeholder as short as "x" is no secret, and replacing it would corrupt replies.
        self._secrets = [secret for secret in secrets if len(secret) >= 6]

    def hidden(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text
