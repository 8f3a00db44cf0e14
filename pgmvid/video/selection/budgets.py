"""A budget as users type it."""

import re
from numbers import Integral, Real

from pgmvid.errors import DataError

Budget = str | int | float
_FORM = re.compile(r"(\d+\.?\d*|\.\d+)(e-?\d+)?\s*(%|ms|s)?")
_UNITS = {"%": ("share", 100), "s": ("seconds", 1), "ms": ("seconds", 1000), None: ("share", 1)}


def read_budget(budget: Budget) -> dict[str, float]:
    """The keyword of `active.select`: from 12 hypotheses, a share as 0.05 or '5%', or '0.2s'."""
    is_known = isinstance(budget, str | Real | Integral)
    if found := is_known and _FORM.fullmatch(text := str(budget).strip().lower()):
        if text.isdecimal():
            return {"groups": int(text)}
        kind, scale = _UNITS[found[3]]
        amount = float(found[1] + (found[2] or "")) / scale
        if amount <= 1 or kind == "seconds":
            return {kind: amount}
    raise DataError(
        f"The budget {budget!r} is not understood. Give, for each chunk, a number of hypotheses "
        "(12), a share of them (5% or 0.05), or a time (0.2s or 200ms)."
    )
