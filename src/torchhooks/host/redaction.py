"""Takes secrets out of text that another program printed. Call it where that text comes in, before it is shortened."""

import os
import re
from collections.abc import Mapping
from functools import cache

_NAME = (
    r"(?:token|secret|pass(?:w(?:or)?d|phrase)|sshpass|jwt|credentials?"
    r"|(?:api|access|private|secret|licen[sc]e|subscription)[_-]?key)"
)
_VARIABLE = rf"(?i:{_NAME}|_pass|_key|_pw|_pat|[_;]pwd(?!=/))"  # how its name ends
_CMAKE_TYPE = r"(?::(?:STRING|INTERNAL|UNINITIALIZED))?"
_OPTION = rf"--?(?:\w+-){{0,6}}(?i:{_NAME}|pass|auth)"
_HEADER = rf"(?<![\w/.-])(?i:x-[\w-]{{0,40}}(?:key|api|auth|signature)|\w+-[\w-]{{0,40}}{_NAME}|api[_-]?key)"
_VALUE = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|\\"[^"\n]*"|[^\s'"&]+)"""
# A command is printed as a line for the shell, or as a list of quoted words by Python or in JSON.
_START = r"""(?<![^\s'"])"""
_COMMA = r"""\\?['"],\s{0,40}b?"""
_NEXT_WORD = rf"""(?: |{_COMMA}\\?['"])"""
_NEXT_VALUE = rf"""(?:[= ](?!-)|{_COMMA}(?=\\?['"][^-]))"""
_REST_OF_QUOTED_WORD = r"""[^'"\n]+(?=['"][,\])])"""
_USER_OPTION = rf"""(?:(?:-[fikLsSv]{{0,5}}u|-U|--(?:proxy-)?user)(?:=|{_NEXT_WORD})['"]?|-u)"""
_USER = rf"{_USER_OPTION}(?!\+)[\w.@+\\-]*:(?!:|\d\d?\b)"  # but not the linker's -uns::symbol
_TAKES_A_PASSWORD = r"\b(?:sshpass|login|upload|mysql(?:dump|admin)?|mariadb)"
_COMPILER_OPTION = r"-p(?:thread|ipe|ie|edantic|g|rint|lugin|refix)\b"
_SHORTEST_SECRET = 6
# Every match of _NAME, and of _VARIABLE, has one of these words.
_IN_A_NAME = ("token", "secret", "passw", "passphrase", "sshpass", "jwt", "credential", "key")
_IN_A_VARIABLE = (*_IN_A_NAME, "_pass", "_pw", "_pat", ";pwd")
# A row has some words, the text that leads up to a secret, and the secret. The patterns are slow, so one is tried only
# on text that has one of its words, in either case. Repeats are bounded where leads could overlap.
_SECRETS = (
    (("://",), r"://", r"[^/\s]+(?=@)|[^/\s:]+:(?!\d+[/\s])\S{1,256}(?=@)"),  # the user and password of a URL
    (
        ("authorization", "cookie"),
        r"""(?i:authorization|cookie)['"]? ?[:=] ?['"]?(?:(?i:basic|bearer|token) )?""",
        r"""[^'"\n]+""",
    ),
    (("bearer ",), r"\bBearer ", r"\S+"),
    (("://",), r"://[^/\s]+(?:/[^/\s]+){0,8}?/t/", r"[\w-]{6,}"),  # conda's token
    (("://",), r"://[^/\s]+(?:/[^/\s]+){0,8}?/", r"(?=\w*[a-z])(?=\w*[A-Z])(?=\w*\d)[^\W_]{16,}(?=/)"),  # other tokens
    (("sig=", "key=", "auth=", "signature="), r"(?i:[?&](?:sig|key|auth|[\w-]*signature))=", _VALUE),
    (
        ("'", '"'),
        rf"""['"](?:{_USER}|[\w-]{{0,80}}{_VARIABLE}{_CMAKE_TYPE}=(?!\d\b|ON\b|OFF\b))""",
        _REST_OF_QUOTED_WORD,
    ),
    ((*_IN_A_NAME, "-pass", "-auth"), _START + _OPTION + _NEXT_VALUE, _VALUE),
    (("-u", "-f", "-i", "-k", "-l", "-s", "-v"), _START + _USER, _VALUE),
    (
        ("sshpass", "login", "upload", "mysql", "mariadb"),
        rf"""{_TAKES_A_PASSWORD}(?:{_NEXT_WORD}[^\s'"]+){{0,6}}?{_NEXT_WORD}(?!{_COMPILER_OPTION})-p(?:{_NEXT_VALUE})?""",
        _VALUE,
    ),
    (
        (*_IN_A_NAME, "x-"),
        rf"""{_HEADER}(?:['"]?: ?|{_COMMA})(?!:)""",
        rf"""(?=\S{{{_SHORTEST_SECRET}}}){_VALUE}""",
    ),
    (_IN_A_VARIABLE, rf"""{_VARIABLE}(?:{_CMAKE_TYPE}=| = |\\?['"]: ?)(?!(?:\d|ON|OFF)(?![^\s'"]))""", _VALUE),
    (_IN_A_NAME, rf"(?i:{_NAME}): ", rf"""[^\s'"]{{{_SHORTEST_SECRET},}}"""),
    (
        ("hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "sk-", "pypi-", "xox", "akia", "eyj"),
        r"\b",
        r"(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|pypi-|xox[abp]-|AKIA|eyJ)"
        r"(?=[\w.-]{0,80}(?:[A-Z]|[^\W_]{16}))[\w.-]{16,}",
    ),
)
_WORDS = {word for words, _, _ in _SECRETS for word in words}


@cache
def _pattern(lead: str, secret: str) -> re.Pattern[str]:
    return re.compile(f"({lead})(?:{secret})")


@cache
def _is_secret_variable(name: str) -> bool:
    return bool(re.search(rf"(?i){_NAME}(_|$)|_(KEY|PASS|PWD?|PAT|AUTH)$", name))


def secret_variables(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Returns the part of the environment that `redacted` needs, for a caller that redacts many texts."""
    return {name: environment[name] for name in filter(_is_secret_variable, environment)}


def redacted(text: str, environment: Mapping[str, str] = os.environ) -> str:
    """Returns the text with `***` for each secret. `environment` is that of the program that printed it."""
    for value in secret_variables(environment).values():
        if len(value) >= _SHORTEST_SECRET:
            for form in (value, repr(value)[1:-1]):
                if form in text and not os.path.exists(value):  # a key file's path is no secret
                    text = text.replace(form, "***")
    present = set(filter(text.casefold().__contains__, _WORDS))
    for words, lead, secret in _SECRETS:
        if not present.isdisjoint(words):
            text = _pattern(lead, secret).sub(r"\1***", text)
    return text
