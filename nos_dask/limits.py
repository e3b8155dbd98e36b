"""The stated limits. Input beyond one is refused before the work starts."""

from nos_dask.errors import OptionError

CONTROLS = 5_000
TREATMENTS = 50
INSTRUMENTS = 50
ARMS = 20  # for average effects
GROUPS = 500
LEVELS = 100_000  # of one category among the training rows, where categories are not absorbed
ABSORBED_LEVELS = 20_000_000  # in all
OUTCOMES = 100
REPEATED_ROWS = 2_000_000_000  # that `frequency` stands for
DRAWS = 10_000_000
CATALOG_BYTES = 1_000_000
FILTER_CHARACTERS = 100_000
# Entries of the fourth-moment tables, which grow with groups x (treatments x instruments)^2.
MOMENT_ENTRIES = 30_000_000
# A scikit-learn estimator gets categories as dense indicators.
INDICATORS = 5_000


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise OptionError(f"{count:,} {what} are more than the limit of {limit:,}")
