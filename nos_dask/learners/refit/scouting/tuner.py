"""The thresholds, directions and tables that the terms hold, kept in tune as the fit changes."""

import numpy as np

from nos_dask.learners.refit.axes import Axis
from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.rows import Rows
from nos_dask.learners.refit.scouting import breaks, dials, tables
from nos_dask.learners.refit.signals import Signals
from nos_dask.learners.refit.terms import Graph, Op


class Tuner:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.tables = graph, dict[tables.Cells, tables.Table]()
        self.steps = dict[Axis, Axis]()  # each with the axis that it lies along
        self._dials, self._breaks = dict[tuple, dials.Dial](), dict[int, Axis]()
        self._settled = set[Axis]()
        self._bins = dict[tuple[Axis, int], breaks.Bins]()

    def settle(self) -> None:
        """What has been tuned stays as it is."""
        self.tables, self._dials, self._settled = {}, {}, set(self.steps)

    def add_dial(self, dial: dials.Dial) -> None:
        self._dials[dial.shifted, *dial.knobs] = dial

    def bins(self, axis: Axis, rows: Rows) -> breaks.Bins:
        if (key := (axis, len(rows))) not in self._bins:
            self._bins[key] = breaks.Bins.of(axis, rows)
        return self._bins[key]

    def break_at(self, finding: breaks.Finding, along: Axis) -> Axis:
        new = breaks.axis_of(finding, along)
        if new.input not in self._breaks:
            self._breaks[new.input] = new
            if finding.op == Op.STEP:
                self.steps[new] = along
            else:
                unit = np.ones(1) / self.graph.constants[along.degrees[0][0], 1]
                knot, one = [new.input], [self.graph.one]
                self.add_dial(dials.Dial(new.input, float(unit[0]), knot, one, -unit, np.ones(1)))
        return self._breaks[new.input]

    def retune(self, fit: LeastSquares, signals: Signals) -> bool:
        """Says whether anything moved. The terms built on it must then be computed anew."""
        moved, fit.further = [], 0
        left = fit.left.copy() if self.tables else fit.left
        for table in self.tables.values():
            gained, entries = table.update(fit, left)
            fit.further += entries
            moved += table.lookups * (gained > tables.WORTH_UPDATING)
        if not moved:
            moved += dials.turn(list(self._dials.values()), fit, signals)
            turned = self.graph.built_on(moved)
            for step, along in self.steps.items():
                is_free = not (step in self._settled or turned[along.input])
                if is_free and dials.move_step(step.input, along.input, fit, signals):
                    moved.append(step.input)
        if moved:
            changed = self.graph.built_on(moved)
            fit.drop(set(np.flatnonzero(changed).tolist()))
            self._bins = {key: own for key, own in self._bins.items() if not changed[key[0].input]}
        return bool(moved)

    def misplaced(self, fit: LeastSquares, signals: Signals) -> float:
        steps = self.steps.items()
        return sum(dials.misplaced(step.input, own.input, fit, signals) for step, own in steps)
