"""Compile a recipe's training step for H100s on a machine that has none, and count what the program would do.

Nothing runs, so every figure is the compiler's estimate for one GPU, and none is a measured speed. A real GPU also
autotunes, fuses some products with Triton, and replays launches as CUDA graphs. The last line is JSON.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_COMPILATION_CACHE="false")
os.environ["XLA_FLAGS"] = (
    "--xla_gpu_cudnn_deviceless_compilation_mode=CUDNN_DEVICELESS_COMPILATION_AUTO --xla_gpu_enable_triton_gemm=false "
    "--xla_gpu_disable_gpuasm_optimizations=true " + os.environ.get("XLA_FLAGS", "")
)

import jax
import numpy as np
import synthetic
import traffic
import tyro
from jax.experimental import topologies

from lexax import train
from lexax.data import UserError
from lexax.train.distributed import meshes
from lexax.train.engine import costs, sharded_job
from lexax.train.optim import batch_size
from lexax.train.recipes.base import NetworkRecipe, Recipe
from lexax.train.recipes.settings import override
from lexax.train.recipes.vectors import WindowRecipe
from lexax.zoo import architectures
from lexax.zoo.kernels.devices import row_parts

MEMORY = 84_942_979_072  # bytes
H100 = f"""platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" dnn_version_info {{major: 9 minor: 24}}
gpu_device_info {{
  name: "NVIDIA H100 80GB HBM3" driver_version: "13.2.0" runtime_version: "12.9.0" dnn_version: "9.24.1"
  cuda_compute_capability {{major: 9 feature_extension: ACCELERATED_FEATURES}}
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: {MEMORY} memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
}}"""
COLLECTIVE = re.compile(r"all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags are those of `lexax train RECIPE`.")
    parser.add_argument("recipe", choices=train.RECIPES, metavar="RECIPE")
    parser.add_argument("--gpus", type=int, default=1, help="how many H100s")
    parser.add_argument("--rows", type=int, help="of a network's batch, over all GPUs; by default as on a large corpus")
    parser.add_argument("--top", type=int, default=0, help="list this many of the kinds of kernel that move the most")
    parser.add_argument("--hlo", type=Path, help="write the optimized program to this file")
    parser.allow_abbrev = False
    arguments, flags = parser.parse_known_args()
    preset = train.RECIPES[arguments.recipe]
    recipe = tyro.cli(type(preset), default=preset, args=flags, config=(tyro.conf.DisallowNone,))

    pretend_to_have(arguments.gpus)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LEXAX_CACHE"] = scratch
        sharded, batch = first_step(recipe, arguments.rows, Path(scratch))
    print(meshes.describe(sharded.mesh), jax.tree.map(lambda array: str(np.shape(array)), batch))
    started = time.monotonic()
    with jax.set_mesh(sharded.mesh):
        compiled = sharded.traced(batch).lower().compile()
    print(f"Compiled in {time.monotonic() - started:.0f} s. These are the compiler's estimates; nothing ran.")
    if arguments.hlo:
        arguments.hlo.write_text(compiled.as_text())

    # A step of word vectors is a loop of this many updates.
    kernels = traffic.kernels(compiled.as_text(), int(batch.get("updates", 1)) if isinstance(batch, dict) else 1)
    print_largest(kernels, arguments.top)
    print(json.dumps(summary(kernels, compiled.memory_analysis()) | {"accumulate": sharded.microbatches(batch)}))


def pretend_to_have(count: int) -> None:
    """lexax chooses its types, its kernels and its mesh by asking JAX these questions."""
    gpus = topologies.get_topology_desc(platform="cuda", target_config=H100, topology=f"1x1x{count}").devices
    jax.devices, jax.device_count, jax.default_backend = lambda: gpus, lambda: count, lambda: "gpu"
    sharded_job.device_memory = lambda: MEMORY * 3 // 4  # That is what JAX takes.
    sharded_job.put = lambda array, _: array  # These devices can hold nothing, not even a random key.


def first_step(recipe: Recipe, rows: int | None, scratch: Path) -> tuple[sharded_job.ShardedJob, Any]:
    """What `--dry-run` would compile, with the vocabulary and the batch that a large corpus would give."""
    data, settings = synthetic.data_for(recipe, scratch)
    if isinstance(recipe, NetworkRecipe):
        build = architectures.build
        if recipe.init is None:
            architectures.build = lambda config, vocab_size, **more: build(config, recipe.vocab.size, **more)
    elif rows:
        raise UserError("--rows is for networks; word vectors take --batch-words")
    elif isinstance(recipe, WindowRecipe):
        settings["batch_words"] = recipe.batch_words or recipe.accelerator_batch_words
    costs.estimate = lambda sharded, batch: (sharded, batch)
    sharded, batch = train.fit(override(recipe, settings), data, dry_run=True)
    sharded._step_key = jax.ShapeDtypeStruct((), sharded._step_key.dtype, sharding=sharded._replicated)
    if not isinstance(recipe, NetworkRecipe):
        return sharded, batch
    if not rows:
        tokens = recipe.batch_tokens or batch_size.filling(recipe, row_parts(sharded.mesh))
        width = max(array.shape[1] for name, array in batch.items() if array.ndim == 2 and name != "vocabulary")
        multiple = row_parts(sharded.mesh) * (recipe.accumulate or 1)
        rows = -(-max(tokens // width, 1) // multiple) * multiple
    return sharded, {name: np.broadcast_to(array[:1], (rows, *array.shape[1:])) for name, array in batch.items()}


def summary(kernels: list[traffic.Kernel], memory: Any) -> dict[str, Any]:
    collectives: Counter[str] = Counter()
    for kernel in kernels:
        if collective := COLLECTIVE.match(kernel.instruction.kind):
            collectives[collective[0]] += kernel.launches
    return {
        "temporary_gb": round(memory.temp_size_in_bytes / 1e9, 3),
        "arguments_gb": round(memory.argument_size_in_bytes / 1e9, 3),
        "moved_gb": round(sum(kernel.moved for kernel in kernels) / 1e9, 3),
        "launches": sum(kernel.launches for kernel in kernels),
        "cudnn_attention": sum(k.launches for k in kernels if "__cudnn$fmha" in k.instruction.attributes),
        "collectives": collectives,
    }


def print_largest(kernels: list[traffic.Kernel], count: int) -> None:
    """Kernels are of a kind if they do the same in different layers."""
    moved, launches = Counter[str](), Counter[str]()
    for instruction, times, size in kernels:
        origin = re.search(r'op_name="(.*?)"', instruction.attributes)
        place = re.sub(r"_\d+", "", origin[1] if origin else instruction.kind)[-90:]
        kind = f"{place}  {re.sub(r'{.*?}|/\*.*?\*/|, s8\[\d+\]', '', instruction.shape)[:80]}"
        moved[kind] += size
        launches[kind] += times
    for kind, size in moved.most_common(count):
        print(f"{size / 1e9:8.3f} GB {launches[kind]:5} x  {kind}")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
