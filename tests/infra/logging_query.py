"""As much of Cloud Logging's query language as our filters use, from its documentation."""

import re
from urllib.parse import unquote

SEVERITIES = ["DEFAULT", "DEBUG", "INFO", "NOTICE", "WARNING", "ERROR", "CRITICAL", "ALERT", "EMERGENCY"]
TOKEN = re.compile(r'\s*(?:log_id\("([^"]+)"\)|([\w.]+)(=~|>=|=|:)("[^"]*"|\w+)|(AND\b|OR\b|[()]))')


def matches(query, entry):
    tokens, at = [], 0
    while at < len(query):
        token = TOKEN.match(query, at)
        assert token, f"not a query: {query[at:]}"
        log, path, operator, value, word = token.groups()
        if log:
            tokens.append(unquote(entry.get("logName", "")).endswith(f"/logs/{log}"))
        else:
            tokens.append(word or compare(field(entry, path), operator, value.strip('"')))
        at = token.end()
    result = conjunction(tokens)
    assert not tokens, f"left over: {tokens}"
    return result


def conjunction(tokens):
    """OR binds more tightly than AND, unlike in most languages."""
    return all(series(tokens, "AND", lambda: any(series(tokens, "OR", lambda: term(tokens)))))


def series(tokens, word, item):
    found = [item()]
    while tokens and tokens[0] == word:
        tokens.pop(0)
        found.append(item())
    return found


def term(tokens):
    value = tokens.pop(0)
    if value == "(":
        value = conjunction(tokens)
        assert tokens.pop(0) == ")"
    assert isinstance(value, bool)
    return value


def field(entry, path):
    for key in path.split("."):
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry


def compare(found, operator, value):
    if found is None:
        return False
    if operator == ">=":
        rank = SEVERITIES.index if value in SEVERITIES else float
        return rank(found) >= rank(value)
    if operator == "=~":
        return bool(re.search(value, found))
    return value.lower() in found.lower() if operator == ":" else str(found).lower() == value.lower()
