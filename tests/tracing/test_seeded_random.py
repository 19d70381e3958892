"""A program that seeds `random` draws the same numbers as without wakeline, and our ids differ."""

import os
import random
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation, View
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

import wakeline


class Prefixed(RandomIdGenerator):
    def generate_trace_id(self):
        return 7 << 96 | random.getrandbits(96)


class Dice(sampling.StaticSampler):
    def should_sample(self, *args, **kwargs):
        random.random()
        return super().should_sample(*args, **kwargs)


def seeded_runs(count=3):
    traces = set()
    for _ in range(count):
        random.seed(0)
        with wakeline.agent("evaluation"), wakeline.tool("step"):
            traces.add(trace.get_current_span().get_span_context().trace_id)
        assert random.getstate() == random.Random(0).getstate()
    assert len(traces) == count
    return traces


def test_on_our_provider_with_other_peoples_spans():
    wakeline.instrument()
    seeded_runs()
    trace.get_tracer("framework").start_span("work").end()
    assert random.getstate() == random.Random(0).getstate()


@pytest.mark.parametrize(
    "sampler",
    [None, sampling.ALWAYS_OFF, sampling.ParentBased(Dice(sampling.Decision.RECORD_AND_SAMPLE))],
)
def test_on_a_hosts_provider_whose_own_spans_draw_as_before(sampler):
    provider = TracerProvider(sampler)

    def hosts_id():
        random.seed(0)
        return provider.get_tracer("host").start_span("work").get_span_context().span_id

    before = hosts_id()
    wakeline.instrument(tracer_provider=provider)
    seeded_runs()
    assert hosts_id() == before


def test_a_hosts_format_of_ids_is_kept():
    wakeline.instrument(tracer_provider=TracerProvider(id_generator=Prefixed()))
    assert {each >> 96 for each in seeded_runs()} == {7}


def test_exemplars_are_chosen_without_it():
    reader, view = InMemoryMetricReader(), ExponentialBucketHistogramAggregation()
    meters = MeterProvider([reader], views=[View(instrument_name="*duration", aggregation=view)])
    wakeline.instrument(store=False, meter_provider=meters)
    seeded_runs(40)
    assert "ExponentialHistogram" in repr(reader.get_metrics_data())
    assert random.getstate() == random.Random(0).getstate()


def test_without_instrument_and_after_a_fork():
    program = """if True:
        import os, random, wakeline
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        run = wakeline.phase("it")(lambda: trace.get_current_span().get_span_context().trace_id)
        trace.set_tracer_provider(TracerProvider())
        for _ in range(2):
            if os.fork() == 0:
                random.seed(0)
                print(run(), random.random(), flush=True)
                os._exit(0)
            os.wait()
    """
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    printed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert printed[0] != printed[2]
    assert printed[1] == printed[3] == str(random.Random(0).random())
