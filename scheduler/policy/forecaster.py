"""The forecast for the cell's stored workload, with which `tight` packs."""

from scheduler.model.table import Mask
from scheduler.policy.pipeline import Pipeline
from scheduler.policy.scorers.forecast import Forecast
from scheduler.specs.requests import Requirements


class Forecaster:
    """Builds the forecast when it is first needed, and keeps it until it is outdated."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._cell = pipeline, pipeline.cell
        self._forecast: Forecast | None = None
        self._mix: object = None  # The mix, and the layout of the nodes, that it was made for.
        self._layout = -1

    def forecast(self) -> Forecast:
        if self._forecast is None:
            cell = self._cell
            self._mix, self._layout = cell.workload.mix, cell.table.layout.end
            mix = [(body.spec.requirements, count) for body, count in cell.workload.mix]
            self._forecast = Forecast(cell, mix, self._allowed)
        return self._forecast

    def drop_if_outdated(self) -> bool:
        """Drops a forecast that a new mix or new nodes have outdated. Returns whether it did."""
        cell = self._cell
        if self._forecast is None:
            return False
        is_same_layout, self._layout = self._layout == cell.table.layout.end, cell.table.layout.end
        if self._mix is cell.workload.mix and (is_same_layout or self._forecast.has_same_prices()):
            return False
        self._forecast = None
        return True

    def _allowed(self, requirements: Requirements) -> Mask:
        """The nodes on which these requirements could run, if the nodes were empty and open."""
        local = self._pipeline.profile(requirements).local
        masks = (each.mask_when_empty() for each in local if not each.admits_only)
        return self._cell.table.all_of(masks)
