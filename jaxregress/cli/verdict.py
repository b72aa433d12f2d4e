"""Say in plain words whether to trust a model, and what to do next."""

from typing import Any, NamedTuple

from scipy import special

LEAST_ROWS = 30  # fewer show nothing but a gross fault
LEAST_GAIN = 0.02
_MATTERS = 0.2  # coverage is marked if it is off by this share of the stated misses,
_CHANCE = 0.005  # and chance would put it so far off this rarely
_LEANING = 0.1  # this far from half of the rows above their median is a bias
_MANY_UNFAMILIAR = 0.1

_REFIT = "Many rows are unfamiliar: check the columns that were named, or fit again with such rows."
_UPDATE = "Things may have changed since training: `jaxregress update` adapts the model."
_EITHER = "Fit again with rows like these, or adapt to them with `jaxregress update`."


class Verdict(NamedTuple):
    """Of one target."""

    trusted: bool
    summary: str
    next_step: str


def marked(scores: dict[str, Any], stated: float) -> dict[str, Any]:
    """Mark coverage that is off by more than chance and by more than a fifth of the misses."""
    side = _beyond_chance(scores["coverage"], stated, scores["rows"], _MATTERS * (1 - stated))
    return scores | {"verdict": {-1: "too narrow", 0: "", 1: "too wide"}[side]}


def judge(report: dict[str, Any], stated: float, unfamiliar: float, *, ordered: bool) -> Verdict:
    """The first fault that applies, from the gravest to the mildest.

    Args:
        report: A target's scores, with those by size and over time.
        stated: The intervals' coverage.
        unfamiliar: The share of the rows that are unlike the training rows.
        ordered: Whether the rows are in time order.
    """
    held = f"the {stated:.0%} intervals hold {report['coverage']:.0%} of the actual values"
    remedy = _REFIT if unfamiliar > _MANY_UNFAMILIAR else _UPDATE if ordered else _EITHER

    if side := _beyond_chance(report["above_median"], 0.5, report["rows"], _LEANING):
        share = report["above_median"] if side > 0 else 1 - report["above_median"]
        fault = f"too {'low' if side > 0 else 'high'}, by {abs(report['bias']):.4g} on average"
        lying = (
            f"{share:.0%} of the actual values lie {'above' if side > 0 else 'below'} their middle"
        )
        return Verdict(False, f"Do not trust it: the predictions are {fault}, and {lying}.", remedy)
    if report["verdict"] == "too narrow":
        return Verdict(False, f"Do not trust the intervals: {held}.", remedy)
    for name in ("over_time", "by_size", "groups"):
        for label, scores in report[name].items():
            if scores["verdict"] == "too narrow":
                part = f"only {scores['coverage']:.0%} for {label}"
                return Verdict(False, f"Trust it only in part: {held}, but {part}.", remedy)
    if report["rows"] < LEAST_ROWS:
        return Verdict(
            False, f"Too few rows to tell: {held}.", f"Evaluate {LEAST_ROWS} rows or more."
        )
    if report["gain"] < LEAST_GAIN:
        summary = (
            f"Honest, but of little use: {held}, yet it predicts no better than without inputs."
        )
        return Verdict(True, summary, "Look for columns that tell more about the target.")
    if report["verdict"] == "too wide":
        return Verdict(True, f"Safe, but more cautious than it need be: {held}.", remedy)
    summary = f"You can trust it on rows like these: {held}, and there is no sign of bias."
    return Verdict(
        True, summary, "`jaxregress predict` applies it, and `jaxregress explain` says why."
    )


def _beyond_chance(found: float, expected: float, rows: int, matters: float) -> int:
    """1 if a share is clearly above what was expected, -1 if clearly below, else 0."""
    hits = round(rows * found)
    if abs(found - expected) <= matters:
        return 0
    above = special.bdtrc(hits - 1, rows, expected) < _CHANCE
    return int(above) - int(special.bdtr(hits, rows, expected) < _CHANCE)
