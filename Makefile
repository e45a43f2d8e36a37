# Any Python will do here: it only installs uv, which finds or downloads the one in .python-version.
PYTHON ?= python3
UV := .venv-uv/bin/uv
BIN := .venv/bin
PEERS := .venv-peers
# fastText has wheels up to Python 3.12, and gensim up to 3.13.
PEERS_PYTHON ?= >=3.11,<3.13
VERSIONS ?= .venv-versions
VERSIONS_PYTHON ?= 3.13
STACKS := versions-newest versions-newest-no-tf versions-colab versions-colab-no-tf

DATA ?= ../shared/data
PACK := .gpu-trial
OUT ?= runs/gpu-trial
COMPILER := .venv-gpu
# Loaded by root, NVIDIA's driver library creates /dev/nvidiactl. This gives up all of root's rights but reading.
UNPRIVILEGED := $(if $(filter 0,$(shell id -u)),setpriv --reuid=65534 --regid=65534 --clear-groups \
	--inh-caps=+dac_read_search --ambient-caps=+dac_read_search)

.PHONY: gpu-compile gpu-check gpu-pack gpu-trial demo test lint types benchmark peers versions $(STACKS) lock

demo: .venv/installed
	$(BIN)/lexax demo

# Many tests start a process, which would compile the source each time where Python may not write bytecode.
test: .venv/installed
	$(BIN)/python -m compileall -q data zoo train
	$(BIN)/pytest -n auto --maxprocesses 6 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# The folders install as lexax.*, and mypy has to see them under that name.
types: .venv/installed
	mkdir -p .venv/typed/lexax
	for part in data zoo train; do ln -sfn "../../../$$part" .venv/typed/lexax/$$part; done
	cd .venv/typed && ../bin/mypy --config-file ../../pyproject.toml -p lexax.data -p lexax.zoo -p lexax.train

benchmark: .venv/installed $(PEERS)/installed
	$(BIN)/python benchmarks/run.py --peer-python $(PEERS)/bin/python $(ARGS)

# PyTorch, transformers and the other peers, apart from lexax. Tests that compare with them skip without them.
peers: $(PEERS)/installed

# The tests in tests/quick.py, on the newest libraries and on Colab's, each with and without TensorFlow.
versions:
	$(MAKE) --keep-going --no-print-directory $(STACKS)

$(STACKS): versions-%: $(UV)
	test -x $(VERSIONS)/$*/bin/python || $(UV) venv --quiet --python $(VERSIONS_PYTHON) $(VERSIONS)/$*
	$(UV) pip install --quiet --python $(VERSIONS)/$*/bin/python --upgrade --exact --editable '.[gcs]' pytest playwright \
		$(if $(findstring colab,$*),--constraints tests/versions/colab.txt) \
		$(if $(findstring no-tf,$*),--excludes tests/versions/tensorflow.txt)
	$(VERSIONS)/$*/bin/python -m pytest -m quick $(ARGS)

# XLA compiles a step for H100s that are not there: ARGS="RECIPE --gpus N [--rows R] [--mesh ...]". For x86-64 Linux.
gpu-compile: $(COMPILER)/installed
	@LD_LIBRARY_PATH=$(COMPILER)/driver/cuda-compat $(UNPRIVILEGED) $(COMPILER)/bin/python benchmarks/gpu/compile.py $(ARGS)

# On a machine with a network: the data and the wheels that gpu-trial needs, for a host that has Python 3.12 and none.
gpu-pack: $(UV)
	rm -rf $(PACK)
	mkdir -p $(PACK)/data
	cp -R --no-preserve=mode $(addprefix $(DATA)/,enwiki multi30k word-eval) $(PACK)/data
	.venv-uv/bin/python -m pip download --quiet --no-deps --only-binary :all: --python-version 3.12 \
		$(foreach tag,2_28 2_27 2_17,--platform manylinux_$(tag)_x86_64) --platform manylinux2014_x86_64 \
		--constraint requirements.lock --requirement benchmarks/gpu/wheels.txt --dest $(PACK)/wheels
	.venv-uv/bin/python -m pip wheel --quiet --no-deps --constraint requirements.lock --wheel-dir $(PACK)/wheels rouge-score

# The whole conformance suite and the kernels' tests, with no time limit. For a Python whose jax has a GPU.
gpu-check:
	$(PYTHON) -c 'import jax; assert jax.default_backend() == "gpu", "JAX sees no GPU"'
	XLA_FLAGS=--xla_gpu_deterministic_ops=true $(PYTHON) -m pytest tests/test_conformance.py tests/zoo/test_attention.py tests/zoo/test_kernels.py

# For a Python whose jax and torch have a GPU. PART is conformance, steps, words, translation or generation.
gpu-trial:
	$(PYTHON) benchmarks/gpu/trial.py $(PART) --out "$(OUT)" $(ARGS)

lock: $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version "$$(cat .python-version)" --no-annotate \
		--custom-compile-command "make lock" pyproject.toml --group dev --output-file requirements.lock

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml requirements.lock | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements.lock --editable .
	touch $@

$(PEERS)/installed: benchmarks/requirements.txt | $(UV)
	$(UV) venv --quiet --clear --no-project --python '$(PEERS_PYTHON)' $(PEERS)
	$(UV) pip install --quiet --python $(PEERS)/bin/python --compile-bytecode --requirement $<
	touch $@

$(COMPILER)/installed: .python-version pyproject.toml requirements.lock benchmarks/gpu/requirements.txt | $(UV)
	@command -v micromamba >/dev/null || { echo "gpu-compile needs micromamba, to get NVIDIA's driver library" >&2; exit 1; }
	$(UV) venv --quiet --clear $(COMPILER)
	$(UV) pip install --quiet --python $(COMPILER)/bin/python --compile-bytecode --constraints requirements.lock \
		--excludes tests/versions/tensorflow.txt --requirement benchmarks/gpu/requirements.txt --editable .
	micromamba create --quiet --yes --prefix ./$(COMPILER)/driver --override-channels --channel conda-forge \
		cuda-compat-impl=595.45.04
	touch $@
