# A thin layer over CMakePresets.json. Each target does its own set-up, by scripts/setup. `make help` lists them.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
JOBS ?= $(shell nproc)
WERROR ?= OFF

configure = cmake --preset $(1) --log-level=WARNING -DHEXCAST_WERROR=$(WERROR) $(CMAKE_FLAGS) >/dev/null
build = $(configure) && cmake --build --preset $(1) --parallel $(JOBS)
need_ndk = test -n "$$ANDROID_NDK_HOME" || { echo "Set ANDROID_NDK_HOME to an Android NDK, r26 or later." >&2; exit 1; }
models_python = .venv-models/bin/python
pytest = .venv/bin/python -m pytest -q -n $(JOBS) --dist loadfile $(PYTEST_FLAGS)

# Every target with a plain name is a command, not a file.
.PHONY: $(shell awk -F : '/^[a-z0-9-]+:/ { print $$1 }' Makefile)
.NOTPARALLEL:

##@ Build

release: ## build/hexcast and build/hexcast-run (the default)
	@scripts/setup build
	@$(call build,release)

setup: ## install the build's tools and libraries, and Qualcomm's QNN libraries
	@scripts/setup build qnn

aarch64: ## libhexcast and hexcast-run for Arm Linux boards, in build/aarch64
	@scripts/setup build cross
	@$(call build,aarch64)

android: ## the same for Android, in build/android; needs ANDROID_NDK_HOME
	@$(need_ndk)
	@scripts/setup build
	@$(call build,android)

aar aar-stand-in java lint: override CMAKE_FLAGS += -DHEXCAST_JAVA=ON

aar: ## the Java binding for Android, as build/android/hexcast.aar; needs ANDROID_NDK_HOME
	@$(need_ndk)
	@scripts/setup build java
	@$(call build,android) --target aar

java: ## the Java binding for a desktop JVM: build/hexcast.jar and build/libhexcast-jni.so
	@scripts/setup build java
	@$(call build,release)

deb: release ## a Debian package of the commands, libraries and headers, in build/
	@scripts/setup package
	@cd build && cpack

##@ Try

demo: setup release ## compile a classifier for a Snapdragon, and run it on the emulator
	@scripts/setup demo
	@.venv/bin/python examples/fashion_mnist/demo.py

example: ## NAME=resnet50, detector, audio, decoder or federated; FLAGS=--help lists its options
	@$(MAKE) --no-print-directory --file examples/examples.mk $(NAME)

bench: ## NAME=cpu (the default), or another that docs/benchmarks/README.md lists; takes FLAGS too
	@$(MAKE) --no-print-directory --file bench/benchmarks.mk $(or $(NAME),cpu)

##@ Test

test: test-c test-arm test-threads test-python ## what CI runs; test-c, test-arm, test-threads and test-python are its parts

test-c: setup sanitize
	@ctest --preset sanitize --parallel $(JOBS) && \
	    echo "$$(grep -c '^\[ *OK \]' build/sanitize/Testing/Temporary/LastTest.log) C test cases passed"

sanitize:
	@scripts/setup build cmocka
	@$(call build,sanitize)

test-arm: override CMAKE_FLAGS += -DHEXCAST_TESTS=ON
test-arm:
	@scripts/setup build cross cross_libraries cross_clang
	@$(call build,aarch64)
	@ctest --test-dir build/aarch64 --output-on-failure --no-tests=error --parallel $(JOBS)
	@$(call build,aarch64-clang)
	@ctest --test-dir build/aarch64-clang --output-on-failure --no-tests=error --parallel $(JOBS)
	@python3 -m bench.arm.inner_loops --only-spills --build build/aarch64-clang

test-avx512: ## the AVX-512 and VNNI kernels' tests, on any processor with AVX2
	@scripts/setup build cmocka simde
	@$(call build,avx512)
	@ctest --test-dir build/avx512 --output-on-failure --no-tests=error --parallel $(JOBS)

test-threads:
	@scripts/setup build cmocka
	@$(call build,threads)
	@setarch -R ctest --test-dir build/threads --output-on-failure --no-tests=error --parallel $(JOBS)

# The Arm Linux build, packed as the NDK's would be, for the tests of the AAR's layout.
aar-stand-in:
	@scripts/setup build cross cross_libraries java
	@$(call build,aarch64) --target aar

test-python: setup java aarch64 aar-stand-in
	@scripts/setup test devices package flower
	@$(pytest)

test-slow: setup release sanitize ## the long tests that `make test` leaves out
	@scripts/setup test
	@$(pytest) -m slow
	@cd build/sanitize && ./test_exhaustion --all

test-models: setup release ## the zoo, further architectures, torchvision's ops, language and speech models, against PyTorch
	@scripts/setup models speech demo
	@for set in zoo architectures; do $(models_python) tests/cases/$$set.py build/cases/$$set || exit 1; done
	@$(models_python) tests/cases/check.py build/hexcast build/cases --min-sqnr 80
	@$(models_python) tests/cases/limits.py build/hexcast build/cases/zoo
	@$(models_python) -m pytest -q tests/python/with_torchvision.py tests/python/with_real_tokenizers.py
	@$(models_python) -m pytest -q tests/cases/pretrained.py tests/cases/classifiers.py tests/cases/prequantized.py

test-models-npu: setup release ## the zoo in fp16 on the emulator, each model as one NPU graph
	@scripts/setup models
	@$(models_python) tests/cases/zoo.py build/cases/zoo
	@$(models_python) tests/cases/check.py build/hexcast build/cases/zoo --min-sqnr 30 --min-whole 15 \
	    -- --soc SM8650 --no-verify

test-executorch: setup release ## .pte files, both ways, against ExecuTorch's own runtime
	@scripts/setup models
	@cmake --build --preset release --target qnn_recorder
	@$(models_python) tests/cases/pte_check.py build/hexcast build/recorder/libQnnHtp.so build/cases-pte

test-wheel: setup ## install the Python package from a wheel and from git, and use it
	@scripts/setup test cross
	@.venv/bin/python -m pytest -q tests/wheel

campaign: setup release ## random graphs on the emulator against PyTorch; FLAGS=--help lists the options
	@scripts/setup test
	@.venv/bin/python tests/campaign/campaign.py $(FLAGS)

conformance: setup release ## check every op against PyTorch's OpInfo samples, and write docs/ops.md
	@scripts/setup test
	@PYTHONPATH=tests/python .venv/bin/python -m conformance build/hexcast --cache build/conformance --jobs $(JOBS) \
	    --page docs/ops.md
	@python3 -m bench.headlines

onnx-conformance: setup release ## run ONNX's own node tests, and write docs/onnx-ops.md
	@scripts/setup test
	@PYTHONPATH=python:tests/python .venv/bin/python -m onnx_conformance --page docs/onnx-ops.md
	@python3 -m bench.headlines

fuzz: setup release ## fuzz each parser for FUZZ_SECONDS (600); FUZZERS='pt2 hxp' picks some
	@scripts/setup cmocka test clang
	@$(call build,fuzz)
	@scripts/fuzz $(or $(FUZZ_SECONDS),600) $(FUZZERS)

coverage: setup aarch64 ## fail if the tests miss over 10% of the lines in src/
	@scripts/setup cmocka test devices package flower
	@$(call build,coverage)
	@find build/coverage -name '*.gcda' -delete && ln -sfn ../aarch64 build/coverage/aarch64
	@ctest --test-dir build/coverage --output-on-failure --parallel $(JOBS)
	@HEXCAST_BUILD=build/coverage LDFLAGS=--coverage $(pytest) \
	    -k 'not test_install and not test_embedding and not test_java and not test_layers'
	@.venv/bin/gcovr build/coverage -j $(JOBS) --txt

##@ Tidy

lint: ## check format, lint and types
	@scripts/setup build cmocka java lint
	@$(call configure,sanitize)
	@scripts/lint

format: ## format all C, Java and Python
	@scripts/setup lint
	@git ls-files --cached --others --exclude-standard '*.c' '*.h' '*.java' | xargs clang-format -i
	@.venv/bin/ruff format --quiet

clean: ## remove build/
	rm -rf build

help:
	@awk -F ':.*## ' '/^##@ / { print substr($$0, 5) } /^[a-z0-9-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile
