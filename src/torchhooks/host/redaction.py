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
# Each pair is the text that leads up to a secret, and the secret. Repeats are bounded where leads could overlap.
_SECRETS = (
    (r"://", r"[^/\s]+(?=@)|[^/\s:]+:(?!\d+[/\s])\S{1,256}(?=@)"),  # the user and password of a URL
    (r"""(?i:authorization|cookie)['"]? ?[:=] ?['"]?(?:(?i:basic|bearer|token) )?""", r"""[^'"\n]+"""),
    (r"\bBearer ", r"\S+"),
    (r"://[^/\s]+(?:/[^/\s]+){0,8}?/t/", r"[\w-]{6,}"),  # conda's token
    (r"://[^/\s]+(?:/[^/\s]+){0,8}?/", r"(?=\w*[a-z])(?=\w*[A-Z])(?=\w*\d)[^\W_]{16,}(?=/)"),  # other tokens in a path
    (r"(?i:[?&](?:sig|key|auth|[\w-]*signature))=", _VALUE),
    (rf"""['"](?:{_USER}|[\w-]{{0,80}}{_VARIABLE}{_CMAKE_TYPE}=(?!\d\b|ON\b|OFF\b))""", _REST_OF_QUOTED_WORD),
    (_START + _OPTION + _NEXT_VALUE, _VALUE),
    (_START + _USER, _VALUE),
    (
        rf"""{_TAKES_A_PASSWORD}(?:{_NEXT_WORD}[^\s'"]+){{0,6}}?{_NEXT_WORD}(?!{_COMPILER_OPTION})-p(?:{_NEXT_VALUE})?""",
        _VALUE,
    ),
    (rf"""{_HEADER}(?:['"]?: ?|{_COMMA})(?!:)""", rf"""(?=\S{{{_SHORTEST_SECRET}}}){_VALUE}"""),
    (rf"""{_VARIABLE}(?:{_CMAKE_TYPE}=| = |\\?['"]: ?)(?!(?:\d|ON|OFF)(?![^\s'"]))""", _VALUE),
    (rf"(?i:{_NAME}): ", rf"""[^\s'"]{{{_SHORTEST_SECRET},}}"""),
    (
        r"\b",
        r"(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|pypi-|xox[abp]-|AKIA|eyJ)"
        r"(?=[\w.-]{0,80}(?:[A-Z]|[^\W_]{16}))[\w.-]{16,}",
    ),
)


@cache
def _patterns() -> list[re.Pattern[str]]:
    return [re.compile(f"({lead})(?:{secret})") for lead, secret in _SECRETS]


@cache
def _is_secret_variable(name: str) -> bool:
    return bool(re.search(rf"(?i){_NAME}(_|$)|_(KEY|PASS|PWD?|PAT|AUTH)$", name))


def redacted(text: str, environment: Mapping[str, str] = os.environ) -> str:
    """Returns the text with `***` for each secret. `environment` is that of the program that printed it."""
    for name in filter(_is_secret_variable, environment):
        value = environment[name]
        if len(value) >= _SHORTEST_SECRET:
            for form in (value, repr(value)[1:-1]):
                if form in text and not os.path.exists(value):  # a key file's path is no secret
                    text = text.replace(form, "***")
    for pattern in _patterns():
        text = pattern.sub(r"\1***", text)
    return text
