# A thin layer over CMakePresets.json. Each target does its own set-up, by scripts/setup. `make help` lists them.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
JOBS ?= $(shell nproc)
WERROR ?= OFF

configure = cmake --preset $(1) --log-level=WARNING -DHEXCAST_WERROR=$(WERROR) $(CMAKE_FLAGS) >/dev/null
build = $(configure) && cmake --build --preset $(1) --parallel $(JOBS)
pytest = .venv/bin/python -m pytest -q -n $(JOBS) --dist loadfile $(PYTEST_FLAGS)

# Every target with a plain name is a command, not a file.
.PHONY: $(shell awk -F : '/^[a-z0-9-]+:/ { print $$1 }' Makefile)
.NOTPARALLEL:

release: ## build build/hexcast and build/hexcast-run (the default)
	@scripts/setup build
	@$(call build,release)

setup: ## install the build's tools and libraries, and Qualcomm's QNN libraries
	@scripts/setup build qnn

deb: release ## make a Debian package of the commands, libraries and headers, in build/
	@scripts/setup package
	@cd build && cpack

demo: setup release ## compile a classifier for a Snapdragon, and run it on the emulator
	@scripts/setup demo
	@.venv/bin/python examples/fashion_mnist/demo.py

resnet50: setup release ## the same with a pretrained ResNet-50 and real photographs
	@scripts/setup models
	@.venv-models/bin/python examples/resnet50/resnet50.py

detector: setup release ## train a small detector with NMS, and run it on the CPU and on the emulator
	@scripts/setup test
	@.venv/bin/python examples/detector/detect.py

audio: setup release ## a streaming denoiser, on the CPU and with its network on the emulator
	@scripts/setup test
	@.venv/bin/python examples/audio/denoiser.py

whisper: setup release ## Whisper's encoder with its front end; WHISPER_FLAGS='--on emulator' runs it in fp16
	@scripts/setup models speech
	@.venv-models/bin/python examples/audio/whisper.py $(WHISPER_FLAGS)

build/decoder/decoder.pt2: examples/decoder/export.py
	@scripts/setup models
	@.venv-models/bin/python $< build/decoder

build/generate: examples/decoder/generate.c release
	@$(CC) -O2 -Iinclude $< build/libhexcast.a -lm -lpthread -ldl -o $@

decoder: setup build/generate build/decoder/decoder.pt2 ## generate text with SmolLM2, on the CPU and on the emulator
	@.venv-models/bin/python examples/decoder/decoder.py build/decoder

test: test-c test-arm test-threads test-python ## run the tests

test-c: setup sanitize ## only those in C, under ASan and UBSan
	@ctest --preset sanitize --parallel $(JOBS) && \
	    echo "$$(grep -c '^\[ *OK \]' build/sanitize/Testing/Temporary/LastTest.log) C test cases passed"

test-arm: override CMAKE_FLAGS += -DHEXCAST_TESTS=ON
test-arm: ## only the CPU back end's, built for Arm and run under QEMU
	@scripts/setup build cross cross_cmocka
	@$(call build,aarch64)
	@ctest --test-dir build/aarch64 --output-on-failure --no-tests=error --parallel $(JOBS)

test-threads: ## only the CPU back end's, under ThreadSanitizer
	@scripts/setup build cmocka
	@$(call build,threads)
	@setarch -R ctest --test-dir build/threads --output-on-failure --no-tests=error --parallel $(JOBS)

test-python: setup release aarch64 ## only those in Python; PYTEST_FLAGS='-k name' picks some
	@scripts/setup test devices package
	@$(pytest)

test-slow: setup release sanitize ## the long tests that `make test` leaves out
	@scripts/setup test
	@$(pytest) -m slow
	@cd build/sanitize && ./test_exhaustion --all

coverage: setup aarch64 ## run the tests on an instrumented build, and fail if they miss over 10% of the lines in src/
	@scripts/setup cmocka test devices package
	@$(call build,coverage)
	@find build/coverage -name '*.gcda' -delete && ln -sfn ../aarch64 build/coverage/aarch64
	@ctest --test-dir build/coverage --output-on-failure --parallel $(JOBS)
	@HEXCAST_BUILD=build/coverage LDFLAGS=--coverage $(pytest) \
	    -k 'not test_install and not test_embedding and not test_layers'
	@.venv/bin/gcovr build/coverage -j $(JOBS) --txt

test-wheel: setup ## install the Python package from a wheel and from git, in new virtual environments, and use it
	@scripts/setup test
	@.venv/bin/python -m pytest -q tests/wheel

fuzz: setup release ## fuzz each parser for FUZZ_SECONDS (600); FUZZERS='pt2 hxp' picks some
	@scripts/setup cmocka test clang
	@$(call build,fuzz)
	@scripts/fuzz $(or $(FUZZ_SECONDS),600) $(FUZZERS)

conformance: setup release ## check every op against PyTorch's OpInfo samples, and write docs/ops.md
	@scripts/setup test
	@PYTHONPATH=tests/python .venv/bin/python -m conformance build/hexcast --cache build/conformance --jobs $(JOBS) \
	    --page docs/ops.md

bench: release ## time the CPU back end against ONNX Runtime and ExecuTorch; BENCH_FLAGS=--help lists the choices
	@scripts/setup models
	@cmake --build --preset release --target hexcast_bench
	@.venv-models/bin/python bench/speed/speed.py $(BENCH_FLAGS)

test-models: release ## the zoo and further architectures against PyTorch, and the cost of compiling
	@scripts/setup models
	@for set in zoo architectures; do .venv-models/bin/python tests/cases/$$set.py build/cases/$$set || exit 1; done
	@.venv-models/bin/python tests/cases/check.py build/hexcast build/cases --min-sqnr 80
	@.venv-models/bin/python tests/cases/limits.py build/hexcast build/cases/zoo

test-models-npu: setup release ## the zoo in fp16 on the emulator, each model as one NPU graph
	@scripts/setup models
	@.venv-models/bin/python tests/cases/zoo.py build/cases/zoo
	@.venv-models/bin/python tests/cases/check.py build/hexcast build/cases/zoo --min-sqnr 30 --min-whole 15 \
	    -- --soc SM8650 --no-verify

test-executorch: setup release ## .pte files, both ways, against ExecuTorch's own runtime
	@scripts/setup models
	@cmake --build --preset release --target qnn_recorder
	@.venv-models/bin/python tests/cases/pte_check.py build/hexcast build/recorder/libQnnHtp.so build/cases-pte

sanitize: ## build everything in build/sanitize, under ASan and UBSan
	@scripts/setup build cmocka
	@$(call build,sanitize)

aarch64: ## build libhexcast and hexcast-run for Arm Linux boards, in build/aarch64
	@scripts/setup build cross
	@$(call build,aarch64)

android: ## the same for Android, in build/android; needs ANDROID_NDK_HOME
	@test -n "$$ANDROID_NDK_HOME" || { echo "Set ANDROID_NDK_HOME to an Android NDK, r26 or later." >&2; exit 1; }
	@scripts/setup build
	@$(call build,android)

bench-quantization: setup release ## measure quantized accuracy against ExecuTorch and ONNX Runtime; takes half an hour
	@scripts/setup models corpora
	@.venv-models/bin/python bench/quantization/run.py $(BENCH_FLAGS)

bench-npu: setup release ## compile the zoo for the NPU beside ExecuTorch and ONNX Runtime; takes an hour the first time
	@scripts/setup models
	@cmake --build --preset release --target qnn_recorder
	@.venv-models/bin/python bench/npu/run.py $(BENCH_FLAGS)

bench-training: release ## check whole models' gradients, and race PyTorch at training a CNN and LoRA adapters
	@scripts/setup models demo
	@.venv-models/bin/python tests/cases/gradients.py build/hexcast
	@.venv-models/bin/python examples/fashion_mnist/learn.py $(BENCH_FLAGS)
	@.venv-models/bin/python examples/lora/lora.py

bench-decode: build/generate build/decoder/decoder.pt2 ## measure decoding against the memory's bandwidth
	@.venv-models/bin/python examples/decoder/decoder.py build/decoder --npu
	@cmake --build --preset release --target bench_decode
	@build/bench_decode && build/bench_decode build/decoder/cpu-w4a16.hxp build/decoder/cpu-fp32.hxp

bench-fourier: release ## time Fourier transforms and a log-mel front end against PyTorch
	@scripts/setup test
	@.venv/bin/python bench/fourier/fourier.py

bench-arm: aarch64 ## time the Arm inner loops in a model of the core; needs llvm-mca 19 or later
	@python3 bench/arm/inner_loops.py --mca $(or $(LLVM_MCA),llvm-mca-19)

lint: ## check format, lint and types
	@scripts/setup build cmocka lint
	@$(call configure,sanitize)
	@scripts/lint

format: ## format all C and Python
	@scripts/setup lint
	@git ls-files --cached --others --exclude-standard '*.c' '*.h' | xargs clang-format -i
	@.venv/bin/ruff format --quiet

clean: ## remove build/
	rm -rf build

help: ## show this list
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-18s %s\n", $$1, $$2 }' Makefile
