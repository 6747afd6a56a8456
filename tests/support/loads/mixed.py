"""All the workloads at once."""

from tests.support.loads.alternatives import AlternativesLoad
from tests.support.loads.devices import DeviceLoad
from tests.support.loads.fair import FairLoad
from tests.support.loads.services import ServiceLoad


class MixedLoad(ServiceLoad, FairLoad, DeviceLoad, AlternativesLoad):
    """Limits, notices, bookings, dependencies, reclaim, cleanup, callers and alternatives."""
