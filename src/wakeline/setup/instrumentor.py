"""What `opentelemetry-instrument` loads. It needs only these methods, not its own base class."""

from wakeline.setup.instrument import instrument, shutdown


class WakelineInstrumentor:
    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()

    def instrument(self, **_: object) -> None:
        instrument()

    def uninstrument(self, **_: object) -> None:
        shutdown()
