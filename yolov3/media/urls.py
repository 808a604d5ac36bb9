"""Recognises URLs, and removes the secrets from them."""

import re

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://"
_SECRET_KEY = r"[\w.-]*(?:pass|pwd|pas\b|secret|token|key|sig|auth|credential)[\w.-]*"


def is_url(location: str) -> bool:
    return re.match(_SCHEME, location) is not None


def without_secrets(location: str) -> str:
    """The only form of a URL that is ever shown or stored."""
    if not is_url(location):
        return location
    # Up to the last @, since people paste passwords that hold @, / and # unescaped.
    location = re.sub(rf"^({_SCHEME})(?:[^/]*?:.*|[^/]*)@", r"\1", location, flags=re.DOTALL)
    return re.sub(rf"(?i)\b({_SECRET_KEY})=[^&]*", r"\1=***", location)
