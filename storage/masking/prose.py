"""Hides what a name or a form marks as a secret in notes, messages and logs, and keeps the rest."""

import re
from typing import TYPE_CHECKING

from storage.masking import names, shapes, urls

if TYPE_CHECKING:
    from storage.masking.rules import Rules

_NAMED = re.compile(
    r"""(?<![\w.*-])(?!(?<=first )token|(?<=per )token)"""
    r"""(?:(?P<flag>--?[A-Za-z][\w.-]{0,80})(?:=|(?:[ \t]|\\\n)+(?!-)|["'],\s*)"""
    r"""|(?P<field>[A-Za-z_][\w.-]{0,80})\\?["']?[ \t]?(?P<sign>=>|=(?!=)|:(?![/:]))[ \t]*"""
    r"""|(?P<spoken>Bearer|(?i:password|passphrase|api key|token|secret|key)(?: is| was)?)[ \t]+(?![-=:]))"""
)
_VALUE = re.compile(
    r"""\\"(?P<escaped>.{0,4000}?)\\"|b?"(?P<double>(?:\\.|[^"\\]){0,4000})"|b?'(?P<single>[^']{0,4000})'"""
    r"""|\[(?P<listed>[^\]\n]{0,4000})\]|["']?(?P<bare>(?:(?:Bearer|Basic|Token) +)?[^\s"']*[^\s"',;.)}\]])"""
)
# After a name, these go on with a sentence, as in the commit subjects "auth: use a key" and "Add --api-key to serve".
_SENTENCE = re.compile(
    r"(?i:add|allow|always|avoid|bump|cache|change|check|clean|disable|do|document|drop|enable|ensure|fix|handle|"
    r"implement|improve|keep|let|load|log|make|move|never|only|prevent|read|reduce|refactor|refresh|reject|remove|"
    r"rename|replace|require|retry|return|reuse|revert|rotate|send|set|simplify|skip|speed|stop|support|switch|update|"
    r"use|validate|verify|and|for|from|in|is|the|to|when|with|argument|flag|option) [A-Za-z]"
)
_MORE_KEYS = re.compile(r"[ \t]+(?=\S*\d)(?P<bare>\w[\w-]*)(?!\S)")
_WORD = re.compile(
    rf"(?<![A-Za-z0-9+])(?P<url>{shapes.URL})|(?<![\w.-])(?P<login>[\w.-]+:[^\s:@/]+)(?=@(?!sha256)[\w.-]+)|[\w+/~.*-]{{9,}}=*"
)


def masked(
    rules: "Rules", text: str, *, strict_flags: bool = False, may_be_digest: bool = False, depth: int = 0
) -> str:
    """With `strict_flags`, flags and variables in it are judged as in a command."""
    text = shapes.PEM.sub(lambda found: rules.hide(found[0]), text)
    text = _WORD.sub(lambda found: urls.masked(rules, "", found[0], strict=False) if found["url"] else found[0], text)
    text = _named_in(rules, text, strict_flags, depth)

    def word(found: re.Match[str]) -> str:
        bare = found[0].rstrip(".")
        if found["login"] or (not found["url"] and shapes.looks_like_key(bare, may_be_digest=may_be_digest)):
            return rules.hide(bare) + found[0][len(bare) :]
        return found[0]

    return _WORD.sub(word, text)


def _named_in(rules: "Rules", text: str, strict_flags: bool, depth: int) -> str:
    parts, done = [], 0
    for named in _NAMED.finditer(text):
        if named.start() < done:
            continue
        name = named["flag"] or named["field"] or named["spoken"]
        is_code = strict_flags and (named["flag"] or (named["sign"] == "=" and name.isupper()))
        if not (named["spoken"] or is_code or names.is_secret(name)):
            continue
        if not is_code and named[0].endswith(" ") and "=" not in named[0] and _SENTENCE.match(text, named.end()):
            continue
        found = _VALUE.match(text, named.end())
        while found and (group := found.lastgroup):
            value = found[group]
            if named["spoken"]:
                masked = rules.hide(value) if _follows_as_secret(name, value) else value
            elif named["sign"] == ":" and name.lower() in ("key", "token") and shapes.is_plain(value):
                masked = value
            elif is_code:
                masked = rules.text(name, value, True, depth + 1)
            else:
                masked = rules.hide(value)
            if masked != value:
                parts += [text[done : found.start(group)], masked]
                done = found.end(group)
            takes_several = named["flag"] and "key" in name and names.is_secret(name)
            found = _MORE_KEYS.match(text, found.end()) if takes_several else None
    return "".join(parts) + text[done:]


def _follows_as_secret(name: str, word: str) -> bool:
    """Of the word after "password" or "token" in a sentence, which most often just goes on."""
    if name == "Bearer":
        return word.lower() not in ("token", "tokens", "authentication")
    if name.lower() in ("password is", "password was", "passphrase is"):
        return word.lower() not in ("wrong", "required", "missing", "incorrect", "invalid", "not", "in", "too")
    is_mixed = re.search(r"\d", word) and re.search(r"[A-Za-z]{3}", word)
    return bool(is_mixed) and len(word) >= 6 and not shapes.is_plain(word)
