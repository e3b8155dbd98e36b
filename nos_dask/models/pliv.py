"""y = theta'd + g(x) + u where E[u|z,x] = 0, with w = z - h(x) and e = y - l(x) - theta'v."""

from nos_dask.errors import OptionError
from nos_dask.models.instrumented import Instrumented
from nos_dask.models.linear import Linear
from nos_dask.spec import Analysis


class PartiallyLinearIV(Instrumented, Linear):
    title = "Partially linear IV model"
    meaning = (
        "the effect of one more unit of a treatment, as the instruments move it. Where effects "
        "differ, rows count by how far the instruments move them"
    )

    def check_options(self, spec: Analysis) -> None:
        if len(spec.z) < len(spec.d):
            raise OptionError(
                f"fewer instruments ({len(spec.z)}) than treatments ({len(spec.d)}): "
                "give at least one column in z for each in d"
            )
