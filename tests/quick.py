"""`pytest -m quick`: a test or two of each part that a new jax, flax, Orbax or TensorFlow could break."""

from importlib.metadata import distributions
from importlib.util import find_spec

import pytest

# Each is the start of a test's id, after `tests/`.
NEED_TENSORFLOW = (
    "data/test_batches.py::test_over_two_workers_are_tf_datas_own_threads",
    "data/test_records.py::test_tfrecords_serve_every_reader",
)
QUICK = (
    *NEED_TENSORFLOW,
    "data/test_batches.py::test_prefetch_gives_the_batches_and_errors_of_the_function_itself",
    "zoo/test_transformer_parts.py::test_a_scan_stores",
    "test_conformance.py::test_resume_equals_an_unbroken_run_bit_for_bit[transformer]",
    "test_conformance.py::test_one_device_equals_four_and_a_run_moves_between_them[transformer]",
    "test_conformance.py::test_cached_decoding_equals_the_full_pass[transformer]",
    "test_conformance.py::test_resume_equals_an_unbroken_run_bit_for_bit[skipgram]",
    "train/tasks/test_word_vectors.py::test_vectors_are_finite_and_useful[50 lines",
    "zoo/test_attention.py::test_splash_under_a_mesh",
    "zoo/test_decoding.py::test_a_wide_beam_equals_exhaustive_search",
    "zoo/test_decoding.py::test_top_k_and_top_p",
    "zoo/test_kernels.py::",
    "zoo/test_stablehlo.py::",
    "train/engine/test_nnx.py::",
    "train/engine/test_stored.py::test_orbax_and_the_fast_reader_agree",
    "train/distributed/test_hosts.py::test_word_vectors_on_two_hosts_into_a_bucket",
    "train/distributed/test_meshes.py::test_a_dry_run",
    "test_conformance.py::test_resume_equals_an_unbroken_run_bit_for_bit[text-cnn]",
)
REPORTED = {"flax", "jax", "numpy", "optax", "orbax-checkpoint", "tensorflow", "tensorflow-cpu"}


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: the few tests that `make versions` runs, listed in tests/quick.py")


def pytest_report_header(config):
    if config.option.markexpr == "quick":
        found = {package.name.replace("_", "-"): package.version for package in distributions()}
        return ", ".join(f"{name} {found[name]}" for name in sorted(REPORTED & found.keys()))


@pytest.hookimpl(tryfirst=True)  # before -m looks at the marks
def pytest_collection_modifyitems(config, items):
    tests = {item.nodeid.removeprefix("tests/"): item for item in items}
    for name, test in tests.items():
        if name.startswith(QUICK):
            test.add_marker("quick")
        if name.startswith(NEED_TENSORFLOW) and not find_spec("tensorflow"):
            test.add_marker(pytest.mark.skip(reason="TensorFlow is not installed"))
    # Otherwise renaming a test would drop it from the quick suite unnoticed.
    if config.option.markexpr == "quick" and config.args_source is pytest.Config.ArgsSource.TESTPATHS:
        for start in QUICK:
            if not any(name.startswith(start) for name in tests):
                raise pytest.UsageError(f"tests/quick.py lists {start}, but no such test was collected")
