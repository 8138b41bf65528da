# A thin front for CMake. `make run` and `make test` install what is missing, then build.
BUILD ?= build
PYTHON ?= /usr/bin/python3
CTEST = ctest --test-dir $(BUILD) --output-on-failure --no-tests=error --parallel 2
SAY_SKIPPED = sed -n 's/^SKIPPED/Skipped/p' $(BUILD)/Testing/Temporary/LastTest.log

.PHONY: all build run pictures test test-full soak endurance bench gpu-bundle gpu-bench install lint format clean

all: build

build:
	@tools/packages build test
	@test -f $(BUILD)/build.ninja || cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS)
	@cmake --build $(BUILD)

run: build
	$(BUILD)/bin/coord run examples/gala/experiment.lua

test: build
	@tools/packages browser
	$(CTEST)
	@$(SAY_SKIPPED)

test-full: build
	@tools/packages browser
	COORD_FULL=1 $(CTEST)
	@$(SAY_SKIPPED)

# `make soak SEEDS=100000 FIRST=1` runs that many seeds of the random workloads.
soak: build
	cd tests && COORD_BUILD=$(abspath $(BUILD)) COORD_SEEDS=$(or $(SEEDS),10000) \
	  COORD_FIRST_SEED=$(or $(FIRST),1) $(PYTHON) -m pytest -v sim/test_workloads.py -k random_histories

# `make endurance MINUTES=30 SEED=1` kills and cuts off the parts of one run for that long. Needs root.
endurance: build
	cd tests && COORD_BUILD=$(abspath $(BUILD)) COORD_FULL=1 COORD_MINUTES=$(or $(MINUTES),30) \
	  COORD_SEED=$(or $(SEED),1) $(PYTHON) -m pytest -s e2e/test_endurance.py

# `make bench ROWS='barrier-*'` runs some rows alone.
bench: build $(if $(COORD_TORCH_PYTHON),$(BUILD)/torchft/torchft)
	@tools/packages bench browser
	@cmake $(BUILD) >/dev/null && cmake --build $(BUILD) --target bench_programs
	@set -f; COORD_BUILD=$(BUILD) $(PYTHON) tests/bench/bench.py --json $(BUILD)/bench.json $(ROWS)

# A peer of the benchmarks, in a folder of its own. It uses the PyTorch of COORD_TORCH_PYTHON.
$(BUILD)/torchft/torchft: PIP = $(COORD_TORCH_PYTHON) -m pip install -q --upgrade --target $(@D)
$(BUILD)/torchft/torchft:
	$(PIP) $(patsubst %,opentelemetry-%==1.39.1,api sdk exporter-otlp-proto-http)
	$(PIP) --no-deps torchft==0.2.0

# The pictures in docs/images/.
pictures: build
	@tools/packages browser
	COORD_BUILD=$(abspath $(BUILD)) $(PYTHON) tests/pictures.py
	COORD_BUILD=$(abspath $(BUILD)) $(PYTHON) tests/bench/loss_picture.py

# A folder with the GPU tests and benchmarks, for a machine where nothing can be installed.
# It takes gymnasium from COORD_TORCH_PYTHON.
gpu-bundle: build
	@tools/packages gpu
	tests/gpu/bundle $(BUILD) $(BUILD)/gpu-bundle

gpu-bench: build
	COORD_BUILD=$(BUILD) tests/gpu/run bench --report $(BUILD)/gpu-report.txt

install: build
	cmake --install $(BUILD) $(if $(PREFIX),--prefix $(PREFIX))

lint: build
	@tools/lint check $(BUILD)

format:
	@tools/lint format

clean:
	rm -rf $(BUILD)
