"""Regular expressions for texts that Pydantic parses, but that JSON Schema has no format for."""

import re
from collections.abc import Iterable


def _either(options: Iterable[object]) -> str:
    return f"({'|'.join(map(str, options))})"


NATURAL = r"(0|[1-9]\d{0,17})"
POSITIVE = r"[1-9]\d{0,17}"
INTEGER = rf"(0|-?{POSITIVE})"
_UNSIGNED = rf"{NATURAL}(\.\d{{1,18}})?"
DECIMAL = f"-?{_UNSIGNED}"
COMPLEX = f"{DECIMAL}(j|[+-]{_UNSIGNED}j)?"

_YEAR = r"(\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000)"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
NAIVE_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?"
NAIVE_DATETIME = rf"({_YEAR}-{_DAY}|(\d\d{_FOURTH}|{_FOURTH}00)-02-29)T{NAIVE_TIME}"

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_GROUP = "[0-9a-f]{1,4}"


def _groups(least: int, most: int) -> str:
    if most == 0:
        return ""
    return f"({_GROUP}(:{_GROUP}){{{max(least - 1, 0)},{most - 1}}}){'' if least else '?'}"


_IPV6 = _either([_groups(8, 8), *(f"{_groups(n, n)}::{_groups(0, 7 - n)}" for n in range(8))])


def _ipv4_network(prefix: int) -> str:
    """The bits after the prefix are 0."""
    whole, bits = divmod(prefix, 8)
    octets = [_OCTET] * whole + [_either(range(0, 256, 256 >> bits)), "0", "0", "0"]
    return r"\.".join(octets[:4]) + f"/{prefix}"


def _ipv6_network(prefix: int) -> str:
    """The bits after the prefix are 0, and its groups of zeros are written as "::"."""
    if prefix == 128:
        return f"{_IPV6}/128"
    whole, bits = divmod(prefix, 16)
    options = [f"{_groups(0, whole)}::"]
    if bits:
        digits, spare = divmod(bits - 1, 4)
        last = "".join(f"{digit:x}" for digit in range(0, 16, 8 >> spare))
        group = f"[0-9a-f]{{0,{digits}}}[{last}]{'0' * (3 - digits)}"
        options.append(f"({_GROUP}:){{{whole}}}{group}{'::' if whole < 7 else ''}")
    return f"{_either(options)}/{prefix}"


_IPV4_NETWORK = _either(map(_ipv4_network, range(33)))
# The usual prefixes: all 129 would be too costly to compile.
_IPV6_PREFIXES = (*range(0, 65, 4), 3, 7, 10, 29, 96, 112, 127, 128)
_IPV6_NETWORK = _either(map(_ipv6_network, _IPV6_PREFIXES))
_IPV4_INTERFACE = rf"{_IPV4}(/(3[0-2]|[12]?\d))?"
_IPV6_INTERFACE = rf"{_IPV6}(/(12[0-8]|1[01]\d|[1-9]?\d))?"


def _base64(letter: str) -> str:
    return f"({letter}{{4}})*({letter}[AQgw]==|{letter}{{2}}[AEIMQUYcgkosw048]=)?"


# By the names that Pydantic gives to `format`.
OF_FORMAT = {
    "ipv4network": _IPV4_NETWORK,
    "ipv6network": _IPV6_NETWORK,
    "ipvanynetwork": _either([_IPV4_NETWORK, _IPV6_NETWORK]),
    "ipv4interface": _IPV4_INTERFACE,
    "ipv6interface": _IPV6_INTERFACE,
    "ipvanyinterface": _either([_IPV4_INTERFACE, _IPV6_INTERFACE]),
    "fraction": f"({DECIMAL}|{INTEGER}/{POSITIVE})",
    "base64": _base64("[A-Za-z0-9+/]"),
    "base64url": _base64("[A-Za-z0-9_-]"),
}


def url(schemes: list[str]) -> str:
    """With a host, unless it is a file's."""
    rest = "[a-z0-9]*(-[a-z0-9]+)*"
    host = rf"(([a-z0-9]{rest}\.)*[a-z]{rest}|{_IPV4})"
    port = r"([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"
    server = rf"([\w.-]+(:[\w.-]+)?@)?{host}(:{port})?"
    path = r"[\w.~!$&'()*+,;=:@/?#%-]*"
    options = ["file:///" + path] if "file" in schemes else []
    if others := [re.escape(scheme) for scheme in schemes if scheme != "file"]:
        options.append(f"{_either(others)}://{server}([/?#]{path})?")
    return _either(options)
