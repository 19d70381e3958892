"""What could be pickled or copied still can be, when it is decorated or holds a patched method."""

import copy
import functools
import inspect
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

import cloudpickle
import pytest

import wakeline

DECORATORS = ["agent", "workflow", "phase", "tool", "guardrail", "handoff", "model"]
COPIERS = {
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "cloudpickle": lambda value: pickle.loads(cloudpickle.dumps(value)),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
}
each_copier = pytest.mark.parametrize("copied", COPIERS.values(), ids=COPIERS)


def double(number, lock=threading.Lock()):  # noqa: B008  (a default that cannot be pickled)
    return 2 * number


@dataclass
class Scale:
    factor: int

    def __call__(self, number):
        return self.factor * number

    def apply(self, number):
        return self.factor * number

    @wakeline.tool
    @functools.cache  # noqa: B019
    def cached(self, number):
        return self.factor * number

    def __hash__(self):
        return self.factor


@wakeline.tool
@functools.cache
def cached(number):
    return 2 * number


@wakeline.tool
@dataclass
class Receipt:
    total: int


@each_copier
@pytest.mark.parametrize("decorator", DECORATORS)
def test_a_copy_of_any_shape_still_works_and_is_traced(decorator, copied, wakeline_capture):
    shapes = [double, Scale(2), Scale(2).apply, functools.partial(max, 6), [0, 0, 0, 6].__getitem__]
    decorated = [getattr(wakeline, decorator)("it")(shape) for shape in shapes]
    decorated.append(wakeline.agent(wakeline.tool(double)))
    assert [copied(each)(3) for each in decorated] == [6] * 6
    assert len(wakeline_capture.spans) == 7


@each_copier
def test_what_is_decorated_in_place_keeps_its_identity(copied):
    assert copied(cached) is cached
    assert copied(Receipt) is Receipt
    assert copied(Receipt(3)) == Receipt(3)
    assert copied(Scale(2).cached)(3) == 6


def test_a_deep_copy_calls_its_own_methods():
    scale = Scale(2)
    scale.tool = wakeline.tool(scale.apply)
    other = copy.deepcopy(scale)
    other.factor = 5
    assert (scale.tool(1), other.tool(1)) == (2, 5)


def test_a_function_that_is_decorated_by_a_call_passes_for_a_function():
    tool = wakeline.tool(double)
    tool.__name__ = "twice"
    assert inspect.isfunction(tool)
    assert (tool.__name__, double.__name__, tool.__wrapped__) == ("twice", "double", double)


@each_copier
def test_a_copy_keeps_its_gate(copied):
    with pytest.raises(wakeline.ApprovalRequired):
        copied(wakeline.tool(double, approval=True, risk="critical"))(3)


def test_a_main_scripts_code_runs_in_a_process_that_lacks_the_script():
    sender = """if True:
        import cloudpickle, sys, threading, wakeline
        wakeline.instrument(store=False)
        @wakeline.agent(budget=wakeline.Budget(cost=1))
        def factorial(n): return n * factorial(n - 1) if n else 1
        @wakeline.phase
        def steps(): yield 1
        @wakeline.tool
        class Box:
            def again(self): return Box()
            size = 4
        sent = factorial, steps, Box(), threading.Thread.start
        sys.stdout.buffer.write(cloudpickle.dumps(sent))
    """
    factorial, steps, box, start = pickle.loads(
        subprocess.check_output([sys.executable, "-c", sender])
    )
    assert (factorial(3), list(steps()), box.again().size) == (6, [1], 4)
    assert start == threading.Thread.start


@each_copier
def test_a_patched_method_can_be_held(copied):
    wakeline.instrument(store=False)
    for method in ThreadPoolExecutor.submit, ThreadPool.apply_async, threading.Thread.start:
        assert hasattr(method, "_self_wrapper")
        assert copied(method) == method
    pool = ThreadPoolExecutor.__new__(ThreadPoolExecutor)  # without the locks of a working one
    pool.send = pool.submit
    twin = copied([pool])[0]
    assert twin.send.__self__ is twin
    assert type(copied(pool.submit).__self__) is ThreadPoolExecutor
