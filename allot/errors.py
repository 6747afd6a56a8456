"""What a Client raises, besides InvalidEvent."""


class Unavailable(ConnectionError):
    """Kafka or Redis cannot serve now. Whatever was being sent may or may not have gone."""


class NoAnswer(TimeoutError):
    """The event is in Kafka and will still be served, but its answer did not come in time."""
