"""A second model that works for a run: the writer of its questions, or the grader of its replies."""

from dataclasses import dataclass, replace
from typing import Any

from posbias.accuracy.identity import identity_of
from posbias.accuracy.readers.base import Reader, ReaderOptions
from posbias.errors import InputError, function_name


@dataclass(frozen=True)
class Helper:
    """These are the options that name it, as the caller gave them."""

    role: str
    model: Any
    url: str | None
    key_env: str | None

    @property
    def name(self) -> str | None:
        return function_name(self.model) if callable(self.model) else self.model and str(self.model)

    @property
    def digest(self) -> str:
        """This tells it from another of the same name: by a function's code, or by a server's address."""
        return identity_of(self.model if callable(self.model) else self.url)

    @property
    def path(self) -> object:
        """This may name a file or a folder."""
        return None if self.url else self.model

    def check(self, *, is_of_use: bool, use: str) -> None:
        flag = f"--{self.role}"
        if (self.model, self.url, self.key_env) != (None, None, None) and not is_of_use:
            raise InputError(f"{flag} is for {use}. Leave it out.")
        if (self.url and not isinstance(self.model, str)) or (self.key_env and not self.url):
            raise InputError(f"A {self.role} on a server needs the name of its model as {flag}, and {flag}-url.")
        if hasattr(self.model, "named_modules"):
            raise InputError(f"{self.role} takes a model's name or folder, or a function from a prompt to a reply.")

    def options(self, reader: Reader) -> ReaderOptions | None:
        """It gets none of the reader's wording, and another model none of its keys. A function does not stand in."""
        own = replace(reader.options, system=None, max_new_tokens=None)
        if self.model is None:
            return own if reader.has_limit else None
        own = replace(own, template_options=None, extra_body=None, tokenizer=None, revision=None, correction=None)
        return replace(own, model=self.model, base_url=self.url, api_key_env=self.key_env, chat_template=True)

    def shown(self) -> dict[str, Any]:
        """Give the options for a command to show. An address may hold a secret, and is left for the user to fill in."""
        role = self.role
        return {role: self.model, f"{role}_url": self.url and "URL", f"{role}_key_env": self.key_env and "NAME"}
