"""Arrays as xarray stores them: packed, with fill values, and with times as counts."""

from typing import Any

import numpy as np

_KEYS = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "dtype")
_TIME_KEYS = ("units", "calendar")


def dimensions(array: Any) -> tuple[str, ...]:
    names = array.attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
    return tuple(names) if names and all(names) else ()


def packings(store: Any, arrays: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each array that needs decoding, the attributes that say how."""
    attributes = {key: dict(array.attrs) for key, array in arrays.items()}
    if named := [key for key, array in arrays.items() if key and dimensions(array)]:
        from xarray.backends import ZarrStore

        # Each version of Zarr keeps the fill value in its own way.
        group = ZarrStore.open_group(store, mode="r", consolidated=False)
        attributes |= {key: group.open_store_variable(key).attrs for key in named}
    found = {}
    for key, own in attributes.items():
        # A fill value of NaN already means what it says.
        packing = {name: own[name] for name in _KEYS if name in own and own[name] == own[name]}
        if "since" in str(own.get("units")) or "timedelta" in str(own.get("dtype")):
            timed = packing | {name: own[name] for name in _TIME_KEYS if name in own}
            packing = timed if _has_times(arrays[key], timed) else packing
        if packing and arrays[key].dtype.kind in "iuf":
            found[key] = packing
    return found


def _has_times(array: Any, packing: dict[str, Any]) -> bool:
    """'days since admission' is no date, and a 360-day calendar has none that Arrow knows."""
    try:
        unpack(np.zeros(1, array.dtype), packing)
    except (ValueError, OverflowError):
        return False
    return True


def unpack(values: np.ndarray, packing: dict[str, Any] | None) -> np.ndarray:
    if not packing:
        return values
    import xarray as xr

    stored = xr.Dataset({"values": (("row", "column")[: values.ndim], values, packing)})
    times = xr.coders.CFDatetimeCoder(use_cftime=False, time_unit="us")
    decoded = xr.decode_cf(stored, decode_times=times, decode_timedelta="units" in packing and None)
    return decoded["values"].to_numpy()
