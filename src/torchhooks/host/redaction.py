"""Takes secrets out of text that another program printed. Call it where that text comes in, before it is shortened."""

import os
import re
from collections.abc import Mapping
from functools import cache

_NAME = r"(?:token|secret|pass(?:w(?:or)?d|phrase)|credentials?|(?:api|access|private|secret|licen[sc]e)[_-]?key)"
_VALUE = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s'"&]+)"""
_SHORTEST_SECRET = 6
# Each pair is the text that leads up to a secret, and the secret.
_SECRETS = (
    (r"://", r"[^/\s]+(?=@)|[^/\s:]+:(?!\d+[/\s])\S+(?=@)"),  # the user and password of a URL
    (r"""(?i:authorization|cookie)['"]? ?[:=] ?['"]?(?:(?i:basic|bearer|token) )?""", r"""[^'"\n]+"""),
    (r"\bBearer ", r"\S+"),
    (r"://[^/\s]+(?:/[^/\s]+){0,8}?/t/", r"[\w-]{6,}"),  # conda's token
    (r"://[^/\s]+(?:/[^/\s]+){0,8}?/", r"(?=\w*[a-z])(?=\w*[A-Z])(?=\w*\d)[^\W_]{16,}(?=/)"),  # other tokens in a path
    (r"(?i:[?&](?:sig|key|auth|[\w-]*signature))=", _VALUE),
    (rf"(?<!\S)--?(?:\w+-)*(?i:{_NAME}|pass|auth)[= ](?!-)", _VALUE),
    (r"(?<!\S)(?:-u|--(?:proxy-)?user)[= ][^\s:]+:", _VALUE),
    (r"(?:\bsshpass|\blogin(?: \S+){0,6}?|\bupload(?: \S+){0,6}?) -p ?", _VALUE),
    (rf"""(?i:{_NAME}|_pass|_key)(?:=| = |['"]: ?)""", _VALUE),
    (rf"(?i:{_NAME}): ", rf"""[^\s'"]{{{_SHORTEST_SECRET},}}"""),
    (
        r"\b",
        r"(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|pypi-|xox[abp]-|AKIA|eyJ)(?=[\w.-]*(?:[A-Z]|[^\W_]{16}))[\w.-]{16,}",
    ),
)


@cache
def _patterns() -> list[re.Pattern[str]]:
    return [re.compile(f"({lead})(?:{secret})") for lead, secret in _SECRETS]


@cache
def _is_secret_variable(name: str) -> bool:
    return bool(re.search(rf"(?i){_NAME}(_|$)|_(KEY|PASS|PAT|AUTH)$", name))


def redacted(text: str, environment: Mapping[str, str] = os.environ) -> str:
    """Returns the text with `***` for each secret. `environment` is that of the program that printed it."""
    for name in filter(_is_secret_variable, environment):
        value = environment[name]
        if (
            len(value) >= _SHORTEST_SECRET and value in text and not os.path.exists(value)
        ):  # a key file's path is no secret
            text = text.replace(value, "***")
    for pattern in _patterns():
        text = pattern.sub(r"\1***", text)
    return text
