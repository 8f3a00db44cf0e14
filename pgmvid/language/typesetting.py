"""Names and numbers as LaTeX that both LaTeX itself and MathJax read, in maths mode."""

import math
import re

from pgmvid.language.declarations import Member

_GREEK = [
    "alpha",
    "beta",
    "gamma",
    "delta",
    "epsilon",
    "zeta",
    "eta",
    "theta",
    "iota",
    "kappa",
    "mu",
    "nu",
    "xi",
    "pi",
    "rho",
    "sigma",
    "tau",
    "phi",
    "chi",
    "psi",
    "omega",
]
# The two escape differently inside \text, so what is special stays outside it.
_SPECIAL = {character: "\\" + character for character in "_%$#&{} "} | {
    "\\": r"\backslash{}",
    "^": r"{}^{\wedge}{}",
    "~": r"{\sim}",
    "<": "{<}",
    ">": "{>}",
    "|": "{|}",
}


def word(text: str) -> str:
    """Any text, upright and just as it is spelt."""

    def spelt(character: str) -> str:
        if character.isascii() and character.isalnum():
            return character
        character = character if character.isprintable() else " "
        return _SPECIAL.get(character, rf"\text{{{character}}}")

    return rf"\mathrm{{{''.join(map(spelt, text))}}}"


def symbol(name: str) -> str:
    """A declared name. One letter is italic, and the name of a Greek letter is that letter."""
    if name in _GREEK:
        return f"{{\\{name}}}"
    return name if re.fullmatch("[A-Za-z]", name) else word(name)


def value(member: Member) -> str:
    if isinstance(member, str):
        return word(member)
    if isinstance(member, int):
        return str(int(member))
    if math.isinf(member):
        return r"\infty" if member > 0 else r"-\infty"
    digits, _, exponent = repr(member).partition("e")
    digits = digits.removesuffix(".0")
    if not exponent:
        return digits
    power = f"10^{{{int(exponent)}}}"
    return power if digits == "1" else rf"{digits} \times {power}"
