"""Finds the values in a server's settings that must stay out of the journal."""

import re
from urllib.parse import unquote

from planrail.redaction import SHORTEST

_SECRET_NAME = re.compile(
    r"key|token|secret|passw|credential|cookie|auth(?!or(?!i[sz]))|(^|_)(pat|pass)$", re.IGNORECASE
)
_SETTING_NAME = re.compile(r"[_-](path|file|dir|mode|type|enabled)$|max_tokens", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _SETTING_NAME.search(name)


class FoundSecrets(dict[str, str]):
    def add(self, name: str, secret: str) -> None:
        if len(secret) >= SHORTEST and secret not in self.values():
            self[f"{name}.{len(self)}" if name in self else name] = secret

    def add_passwords_in(self, server: str, text: str) -> None:
        for password in _URL_PASSWORD.findall(text):
            self.add(f"{server}.password", password)
            self.add(f"{server}.password", unquote(password))
