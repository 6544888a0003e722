"""What a setting's name says about its value."""

import re
from enum import IntEnum
from functools import lru_cache

# Every name with a hint contains one of these, so text without them needs no closer look.
_CUES = "pass|pw|psk|secret|token|cred|key|auth|salt|pepper|dsn|encrypt|hook|cookie|pin|_pat|jwt|bearer|community"
NAME_CUES = tuple(_CUES.split("|"))

# The patterns see a name as `_lower_case_words`. They are compiled on first use, which keeps the import cheap.
_SECRET_WORD = (
    r"passw(?:or)?d|pass_?phrase|passcode|secret(?!ar)|token(?!i[sz])|credential|pwd|masterauth"
    r"|(?:api|private|access|auth|master|license|encryption|signing|app|ssh)_?key(?![a-rt-z])"
    r"|_(?:creds?|psk|pw)(?![a-z])|(?:root|bind|admin|db)pw|(?<!by)(?<!com)(?<!sur)(?<!_low)(?<!_high)pass(?![a-z])"
)
_SECRET_ENDING = (
    rf"(?:{_SECRET_WORD}|[a-z]_key|_salt|_pepper|(?:erlang|release|secret)_cookie|_community"
    r"|(?:hsm|user|so|card|sim|admin|security)_pin|^_pin|(?:github|gitlab|gh|devops)_pat)"
    r"s?(?:_(?:hash|value|base|base64|b64|hex|data|pem|json|string|plain|prod|production|staging|old|new))*$"
    r"|_secret_id$"
)
_LOOSE_ENDING = r"_(?:auth|authorization|encrypt|bearer)$|_auth_(?:basic_)?users$"
_RANDOM_ENDING = r"_(?:keys?|dsn|jwt|cookie|pat)$|_key_(?:data|material|base64|hex)$|webhook(?:s|_url|_uri)?$"
_HARMLESS_ENDING = (
    r"_(?:file|filename|path|dir|directory|folder|location|mount|name|namespace|ref|arn|id|url|uri|endpoint|host|port"
    r"|addr|address|server|domain|region|realm|ttl|timeout|lifetime|lifespan|expiry|expiration|expire|expires_in|age"
    r"|interval|period|duration|validity|second|minute|hour|day|ms|mb|length|size|limit|count|attempt|cost|round|bit"
    r"|enabled?|disabled?|required|authentication|type|kind|mode|method|format|scheme|algorithm|alg|encryption|encoder"
    r"|hasher|policy|policies|strategy|provider|backend|engine|driver|store|storage|source|class|command|cmd|helper"
    r"|stdin|env|var|field|column|attribute|claim|param|query|regex|pattern|prefix|label|prompt|hint|message|subject"
    r"|template|issuer|audience|scope|role|version|image|tag|service|complexity|header|description)s?$"
)
_HARMLESS_NAME = (
    r"_(?:proxy|fastcgi|uwsgi|scgi|grpc|memcached|first|second|single|multi|two|render)_pass$"
    r"|_(?:max|min|num)_(?:[a-z]+_){0,2}tokens$|_(?:server|input|output|total|prompt|completion|context)_tokens$"
    r"|_(?:eos|bos|pad|unk|initial)_token$|^_(?:no|ask)_pass(?:word)?$|_pass_(?:header|request|host|env)"
    r"|_(?:public|pub|publishable|site|sort|cache|routing|binding|partition|primary|foreign|unique|shard|sharding"
    r"|range|row|group|grouping|dedup|idempotency|lookup|index|object|s3|kv|consul|lock|state|label|tag|meta|metadata"
    r"|topology|message|log|level|time|timestamp|id|name|path|field|source|target|hot|short|authorized|known"
    r"|trusted|remove|include|exclude|certificate)_keys?$|_(?:existing|pull)_secrets?$"
    r"|_secret_key_(?:ref|key)$|_password_key$"
)
_PLAIN_FIELD = r"_(?:user|username|login|email|key|sensitive|nullable|condition|optional|external|database|profile)$"


class Hint(IntEnum):
    """How strongly a name suggests a secret."""

    NONE = 0
    IF_RANDOM = 1  # `key`, `webhook_url`
    LIKELY = 2  # `auth`, `token_github`: may also be a mode, a count or a duration
    SECRET = 3  # `db_password`, `api_tokens`


@lru_cache(maxsize=8192)
def hint_of(name: str) -> Hint:
    if not re.search(_CUES, name.lower()):
        return Hint.NONE
    return _hint_of_words(_words(name))


@lru_cache(maxsize=8192)
def _hint_of_words(words: str) -> Hint:
    if re.search(_HARMLESS_NAME, words):
        return Hint.NONE
    if re.search(_SECRET_ENDING, words):
        return Hint.SECRET
    if re.search(_RANDOM_ENDING, words):
        return Hint.IF_RANDOM
    if re.search(_HARMLESS_ENDING, words):
        return Hint.NONE
    if re.search(_SECRET_WORD, words) or re.search(_LOOSE_ENDING, words):
        return Hint.LIKELY
    return Hint.NONE


@lru_cache(maxsize=1024)
def hint_among_secrets(name: str) -> Hint:
    """The hint of a name inside a block such as `secrets:`, where only the likes of `type` and `user` are plain."""
    words = _words(name)
    if re.search(_HARMLESS_ENDING, words) or re.search(_PLAIN_FIELD, words):
        return hint_of(name)
    if words in ("_value", "_default"):
        return Hint.SECRET
    return max(hint_of(name), Hint.LIKELY)


def _words(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[^A-Za-z0-9]+", "_", name[-200:])
    return re.sub(r"(?<!\d)(?<!base)(?<!_b)\d+|_\d+", "", "_" + words.lower().strip("_"))
