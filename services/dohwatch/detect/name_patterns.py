"""What the words in a name say of a server that is on no list."""

import re

# A whole word of the name, such as doh, dns2 or rdns.
_KEYWORD = re.compile(r"(?:^|[.-])(o?doh|do[tq]|r?dns|resolver)\d*(?=[.-])")
# What may follow it in the same label: a place or a number, or the kind of service.
_QUALIFIER = re.compile(
    r"[a-z]{0,3}\d*|(?:north|south|east|west|central)+\d*|asia|europe|anycast|unicast|primary|secondary|backup"
    r"|public|private|internal|home|family|kids|adult|adblock|noads|(?:un)?filter(?:ed)?|secure|security|safe"
    r"|over|https|quic|ipv[46]|query|relay|proxy|server|resolver"
)
# The last two labels, or three under a suffix such as co.uk. In dns.com.cn the keyword is a firm's name.
_REGISTERED = re.compile(r"(?:^|\.)[^.]+\.(?:(?:ac|com?|edu|ne|net|or|org)\.[a-z]{2}|[^.]+)$")
_WEB_WORDS = frozenset(
    """
    account accounts admin api apis app assets auth billing blog cdn check checker console control cp cpanel
    dash dashboard doc docs forum help img leak leaktest login lookup mail manage management manager metrics
    monitor panel policy portal prefetch shop static stats status support tools ui web wiki www
    """.split()  # noqa: SIM905
)
# Here dns.* is the control panel, the API or the home page of a DNS hosting service.
_HOSTING = re.compile(
    r"\.(?:(?:aliyun|aliyuncs|amazonaws|azure|baidubce|godaddy|googleapis|hetzner|ibm|ionos|myhuaweicloud"
    r"|namecheap|oraclecloud|ovh|tencentcloudapi|volcengineapi)\.com|he\.net|yandex\.(?:com|ru)|aws)$"
)
# In government, doh and dot are the departments of health and of transport.
_GOVERNMENT = re.compile(r"\.(?:gov|mil|(?:gov?|gob|gouv|govt|gc|nhs)\.[a-z]{2}|[a-z]{2}\.us)$")
# In libraries, a resolver leads from a citation to the article.
_LIBRARY = re.compile(r"\.(?:edu|(?:ac|edu)\.[a-z]{2}|ebscohost\.com|ebsco\.com)$|\.lib(?:rary)?\.")
_OTHER_MEANING = {"doh": _GOVERNMENT, "dot": _GOVERNMENT, "resolver": _LIBRARY}
_ECH = re.compile(r"(?:^|[.-])ech\d*[.-]")


def looks_like_resolver(name: str, *, http: bool) -> bool:
    """Such as doh.a.example or eu-dns2.a.example. `http` says whether the client offered HTTP."""
    may_have_keyword = "do" in name or "dns" in name or "resolver" in name  # far quicker than the search
    if not (may_have_keyword and _KEYWORD.search(name)) or _HOSTING.search(name):
        return False
    host = _REGISTERED.sub("", name) + "."
    if not _WEB_WORDS.isdisjoint(re.split(r"[.\d-]+", host)):
        return False
    return any(_means_dns(found, name, http) for found in _KEYWORD.finditer(host))


def _means_dns(found: re.Match[str], name: str, http: bool) -> bool:
    keyword = found[1]
    # These two are also ordinary words, so they must come first. And DoT is not spoken over HTTP.
    if (keyword in ("dot", "resolver") and found.start(1)) or (keyword == "dot" and http):
        return False
    if keyword in _OTHER_MEANING and _OTHER_MEANING[keyword].search(name):
        return False
    following = found.string[found.end() :].partition(".")[0]
    return all(map(_QUALIFIER.fullmatch, following.split("-")))


def looks_like_ech_cover(name: str) -> bool:
    """Such as ech.a.example or a-ech.example."""
    return "ech" in name and _ECH.search(name) is not None
