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

.PHONY: gpu-check demo test lint types benchmark peers versions $(STACKS) lock

demo: .venv/installed
	$(BIN)/lexax demo

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile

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

# For an environment whose jax has a GPU. XLA otherwise adds in no fixed order there, and the suite compares bits.
gpu-check:
	$(PYTHON) -c 'import jax; assert jax.default_backend() == "gpu", "JAX sees no GPU"'
	XLA_FLAGS=--xla_gpu_deterministic_ops=true $(PYTHON) -m pytest tests/test_conformance.py tests/zoo/test_attention.py tests/zoo/test_kernels.py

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
