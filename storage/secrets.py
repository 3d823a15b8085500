"""Keeping credentials out of messages, logs and records."""

import os
import re

_USER = re.compile(r"(?<=://)[^/@\s]*@|(?<=://)[^/@:\s]*:(?![0-9]*/)[^@\s]*@")  # A password may hold slashes.
_QUERY = re.compile(r"(?<=://)([^\s?]*)\?[^\s='\"/]*=[^\s'\"]*")
_SECRET_NAME = re.compile(r"SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|_S3_KEY|CONNECTION_STRING")
_SHORTEST_SECRET = 8  # A shorter value could be an ordinary word of the message.


def has_credentials(url: str) -> bool:
    """Whether it holds a password, or a query such as a signed URL's."""
    return any(":" in user for user in _USER.findall(url)) or bool(_QUERY.search(url))


def redacted(text: str) -> str:
    """Without URLs' users, passwords and queries, and without the values of secret environment variables."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name.upper()):
            text = text.replace(value, "***")
    return _QUERY.sub(r"\1", _USER.sub("", text))
