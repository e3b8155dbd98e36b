"""What each named study runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nos_dask.errors import OptionError, suggest
from nos_dask.simulation.designs import DESIGNS

PAPER_R0 = 600
PAPER_R = (600, 800, 1000, 1200)
BASELINES = ("oracle", "linear")
_TABLES = {
    "1": ("plm-{}", 200),
    "3": ("pliv-{}", 200),
    "s1": ("plm-{}-ii", 200),
    "s2": ("plm-{}-iii", 200),
    "s3": ("plm-{}-iv", 200),
    "s4": ("plm-{}", 600),
    "s5": ("plm-{}-ii", 600),
    "s6": ("plm-{}-iii", 600),
    "s7": ("plm-{}-iv", 600),
    "s8": ("pliv-{}", 600),
    "s10": ("logistic-{}", 200),
}


@dataclass(frozen=True)
class Variant:
    """One estimator at one r: a point in a plot."""

    estimator: str
    r: int  # the number of rows, where every row is used
    options: dict[str, Any]


@dataclass(frozen=True)
class Case:
    """A design with a baseline, or with variants that share their fits where options allow."""

    design: str
    n: int
    q: int
    variants: tuple[Variant, ...] = ()
    baseline: str | None = None


def _variants(
    learner: Any, sizes: Sequence[tuple[int, int]], letters: str = "ALU"
) -> list[Variant]:
    schemes: dict[str, Any] = {"A": {}, "L": {"criterion": "L"}, "U": {"method": "uniform"}}
    name = learner["name"] if isinstance(learner, dict) else learner
    common = {"learner": learner, "method": "optimal", "variance": "paper", "refit": False}
    return [
        Variant(f"{name} {letter}", r, common | {"r0": r0, "r": r} | schemes[letter])
        for letter in letters
        for r0, r in sizes
    ]


def cases_named(name: str, learners: list[Any], n: int | None, q: int | None) -> list[Case]:
    """`n` and `q` replace the study's own."""
    paper_sizes = [(PAPER_R0, r) for r in PAPER_R]
    fitted = [learner for learner in learners if learner not in BASELINES]
    if name.startswith("table-") and name[6:] in _TABLES:
        pattern, own_q = _TABLES[name[6:]]
        logistic, sizes = pattern.startswith("logistic"), (n or 100_000, q or own_q)
        usable = ["oracle"] + ["linear"] * (not logistic and sizes[1] < PAPER_R0 / 2)
        letters = "AU" if logistic else "ALU"  # with one treatment, L is A
        return [
            Case(pattern.format(g), *sizes, baseline=own)
            if own in BASELINES
            else Case(pattern.format(g), *sizes, tuple(_variants(own, paper_sizes, letters)))
            for g in "abc"
            for own in learners
            if own in fitted or own in usable
        ]
    if name == "table-s9":  # step two without the pilot's rows, and with them
        return [
            Case("plm-b", n or 100_000, q or 200, variants)
            for learner in fitted
            for own in [_variants(learner, paper_sizes)]
            for variants in (tuple(own), tuple(map(_with_pilot, own)))
        ]
    if name == "allocation":  # section 5.1.3
        splits = [(r0, 1500 - r0) for r0 in range(150, 751, 150)]
        return [
            Case("plm-b", n or 100_000, q or 200, tuple(_variants(own, splits))) for own in fitted
        ]
    if name == "defaults":
        return [
            _defaults(design, n or 150_000, q or 10, (1_000, 10_000, 100_000)) for design in DESIGNS
        ]
    if name == "small":  # where the default is full
        return [
            Case(design, rows, q or 10, (Variant("default", rows, {}),))
            for design in DESIGNS
            for rows in ([n] if n else [2_000, 20_000])
        ]
    if name == "scan":
        return [_defaults("plm-b", n or 1_000_000, q or 200, ())]
    known = [
        *(f"table-{key}" for key in _TABLES),
        "table-s9",
        "allocation",
        "defaults",
        "small",
        "scan",
    ]
    raise OptionError(f"unknown study {name!r}{suggest(name, known) or '; see `study --help`'}")


def _with_pilot(variant: Variant) -> Variant:
    options = variant.options | {"include_pilot": True}
    return Variant(f"{variant.estimator} with pilot", variant.r, options)


def _defaults(design: str, n: int, q: int, sizes: Sequence[int]) -> Case:
    variants = [Variant("optimal", r, {"method": "optimal", "r": r}) for r in sizes if r <= n]
    return Case(design, n, q, (*variants, Variant("scan", n, {"method": "scan"})))
