"""Keys and passwords: telling them from other settings, and taking them out of what is saved or shown."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Any

MASK = "[key]"
_SECRET_NAME = re.compile(
    r"(?:key|token|secret|password|passwd|credentials?|signature|cookie|headers?)(?![a-z])"
    r"|(?<![a-z])(?:sig|code|pass|pwd|auth\w*|session|bearer|jwt)(?![a-z])"
)
_LIKE_A_KEY = re.compile(
    r"\b[sp]k[-_]\w|(?=[A-Za-z]*\d)[A-Za-z\d]{10}|[A-Za-z]{20}|\w==|\b(?:Bearer|Basic) \S{6}"
    r"|(?i:secret|(?:key|token|password|pwd) ?[=:])"
)
_CREDENTIALS = re.compile(r"\b(Basic |Bearer )(?![a-z]+\b)[\w+/.%-]{8,}=*")
_SHORTEST = 6
"""A placeholder as short as "x" is no secret, and replacing it would corrupt replies."""


def has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def looks_secret(text: str) -> bool:
    return bool(_LIKE_A_KEY.search(text))


def texts_in(value: Any, *, is_secret: bool = False) -> Iterator[tuple[str, bool]]:
    """Each text in a JSON value, and whether it stands under a name such as `api_key`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from texts_in(item, is_secret=is_secret or has_secret_name(name))
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, is_secret=is_secret)
    elif isinstance(value, str) or (is_secret and type(value) is int and len(str(value)) >= _SHORTEST):
        yield str(value), is_secret


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        # Of "Bearer abc" or "key=abc", a server may echo just the end.
        words = {part for value in values for part in (value, re.split("[ =]", value.rstrip("="))[-1]) if part}
        self._patterns = {word: _in_any_encoding(word) for word in sorted(words, key=len, reverse=True)}

    def in_message(self, text: str) -> str:
        """A server's message without them, and without any credentials that it quotes."""
        for secret, pattern in self._patterns.items():
            text = re.sub(pattern if len(secret) >= _SHORTEST else rf"(?<!\w){pattern}(?!\w)", MASK, text)
        return _CREDENTIALS.sub(rf"\1{MASK}", text)

    def in_reply(self, text: str, prompt: str = "") -> str:
        """A key such as `ollama` may be a word of the `prompt`. It then stays, so the reply can be scored again."""
        for secret, pattern in self._patterns.items():
            if len(secret) >= _SHORTEST and re.search(pattern, text) and secret.casefold() not in prompt.casefold():
                text = re.sub(pattern, MASK, text)
        return text

    def in_value(self, value: Any) -> Any:
        """A JSON value without them."""
        if isinstance(value, dict):
            return {name: self.in_value(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.in_value, value))
        if str(value) in self._patterns and (isinstance(value, str) or len(str(value)) >= _SHORTEST):
            return MASK
        return self.in_reply(value) if isinstance(value, str) else value


def _in_any_encoding(secret: str) -> str:
    """As it is, or with any of its marks escaped for a URL, for JSON or for HTML."""

    def either(character: str) -> str:
        if character.isalnum() and character.isascii():
            return character
        percent = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
        escaped = rf"{percent}|\\u{ord(character):04x}|&#x{ord(character):x};|&#{ord(character)};"
        plus = r"|\+" if character == " " else ""
        return rf"(?:(?i:{escaped})|{re.escape(html.escape(character))}|\\?{re.escape(character)}{plus})"

    return "".join(map(either, secret))
