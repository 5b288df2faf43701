# The recipes behind `make bench NAME=`, which runs this file from the project's root.
# docs/benchmarks/README.md says what each measures, and how long it takes.
include examples/examples.mk
.PHONY: $(shell awk -F : '/^[a-z-]+:/ { print $$1 }' bench/benchmarks.mk)

python = .venv-models/bin/python
build_target = cmake --build --preset release --target
# A benchmark writes its page, and the README follows the pages.
run = $(python) -m bench.$(1) $(FLAGS) && $(python) -m bench.headlines
draw_chart = $(if $(filter-out --resume,$(FLAGS)),,$(python) -m bench.chart)

with-models: built
	@scripts/setup models

with-corpora: built
	@scripts/setup models corpora

npu: with-models
	@$(build_target) qnn_recorder
	@$(call run,npu.run)
	@$(draw_chart)

latency: with-models
	@$(call run,npu.latency)

tuning: with-models
	@$(call run,npu.gains)

older-chips: with-corpora
	@$(call run,npu.older_chips)

models: with-models
	@$(call run,models.models)
	@$(draw_chart)

cpu: with-models
	@$(call run,speed.speed)

ops: with-models
	@$(call run,ops.ops)

fourier: with-models
	@$(call run,fourier.fourier)

# Needs llvm-mca 19 or later. LLVM_MCA names it.
arm: python = python3
arm:
	@$(MAKE) --no-print-directory aarch64
	@$(call run,arm.inner_loops)

java: python = python3
java:
	@$(MAKE) --no-print-directory java
	@$(build_target) bench_call_cost
	@$(call run,java.run)

decode: with-corpora
	@$(build_target) bench_bandwidth
	@$(call run,decode.run)

npu-decoder: with-models
	@$(build_target) qnn_recorder
	@$(call run,npu.decoder)

language: with-corpora
	@$(call run,decode.language)

large: with-models
	@$(call run,large.large)

tokenizer: with-models
	@$(call run,tokenizer.run)

quantization: with-corpora
	@$(call run,quantization.run)

auto: with-corpora
	@$(call run,quantization.auto)

fix: with-corpora
	@$(call run,quantization.fix)

qat: with-corpora
	@$(call run,quantization.qat)

onnx: with-models
	@$(call run,importing.onnx_zoo)

speech: with-models
	@$(call run,importing.speech)

prequantized: with-models
	@$(call run,prequantized.run)

training: with-models
	@$(call run,training.run)
