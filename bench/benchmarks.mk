# The recipes behind `make bench NAME=`, which runs this file from the project's root.
include examples/examples.mk
.PHONY: cpu ops models onnx speech npu npu-decoder older-chips tuning latency quantization qat prequantized language training decode large fourier tokenizer java arm

cpu: built
	@scripts/setup models
	@cmake --build --preset release --target hexcast_bench
	@.venv-models/bin/python bench/speed/speed.py $(FLAGS)

# Four minutes, and as much again the first time.
ops: built
	@scripts/setup models
	@cmake --build --preset release --target hexcast_bench
	@.venv-models/bin/python bench/ops/ops.py $(FLAGS)

# Five minutes, and ten more the first time.
models: built
	@scripts/setup models
	@cmake --build --preset release --target hexcast_bench
	@.venv-models/bin/python bench/models/models.py $(FLAGS)
	@.venv-models/bin/python bench/chart.py

# Ten minutes, and two more the first time.
onnx: built
	@scripts/setup models
	@.venv-models/bin/python bench/importing/onnx_zoo.py $(FLAGS)

speech: built
	@scripts/setup models
	@.venv-models/bin/python bench/importing/speech.py

# An hour, the first time.
npu: built
	@scripts/setup models
	@cmake --build --preset release --target qnn_recorder
	@.venv-models/bin/python bench/npu/run.py $(FLAGS)
	@.venv-models/bin/python bench/chart.py

# A quarter of an hour.
npu-decoder: built
	@scripts/setup models
	@cmake --build --preset release --target qnn_recorder
	@.venv-models/bin/python bench/npu/decoder.py $(FLAGS)

# A quarter of an hour.
older-chips: built
	@scripts/setup models corpora
	@.venv-models/bin/python bench/npu/older_chips.py $(FLAGS)

# Five minutes.
tuning: built
	@scripts/setup models
	@.venv-models/bin/python bench/npu/gains.py $(FLAGS)

# Ten minutes.
latency: built
	@scripts/setup models
	@.venv-models/bin/python bench/npu/latency.py $(FLAGS)

# Half an hour.
quantization: built
	@scripts/setup models corpora
	@.venv-models/bin/python bench/quantization/run.py $(FLAGS)

# Two minutes.
prequantized: built
	@scripts/setup models
	@.venv-models/bin/python bench/prequantized/run.py $(FLAGS)

# Twenty minutes.
qat: built
	@scripts/setup models corpora
	@.venv-models/bin/python bench/quantization/qat.py $(FLAGS)

language: built
	@scripts/setup models corpora
	@PYTHONPATH=python .venv-models/bin/python bench/quantization/language.py $(FLAGS)

training: built
	@scripts/setup models
	@.venv-models/bin/python tests/cases/gradients.py build/hexcast
	@.venv-models/bin/python bench/training/run.py $(FLAGS)

# A quarter of an hour, the first time.
decode: built
	@scripts/setup models corpora
	@cmake --build --preset release --target bench_bandwidth
	@PYTHONPATH=python .venv-models/bin/python bench/decode/run.py $(FLAGS)

# Twenty minutes, 10 GB of memory and 8 GB of disk.
large: built
	@scripts/setup models
	@.venv-models/bin/python bench/large/large.py $(FLAGS)

fourier: built
	@scripts/setup test
	@.venv/bin/python bench/fourier/fourier.py $(FLAGS)

tokenizer: built
	@scripts/setup models
	@.venv-models/bin/python bench/tokenizer/run.py $(FLAGS)

# FLAGS may name another program.
java:
	@$(MAKE) --no-print-directory java
	@cmake --build --preset release --target bench_call_cost
	@build/bench_call_cost $(or $(FLAGS),tests/fuzz/corpus/hxp/state.hxp)
	@java -Djava.library.path=build -cp build/hexcast.jar bench/java/CallCost.java $(or $(FLAGS),tests/fuzz/corpus/hxp/state.hxp)

# Needs llvm-mca 19 or later.
arm:
	@$(MAKE) --no-print-directory aarch64
	@python3 bench/arm/inner_loops.py --mca $(or $(LLVM_MCA),llvm-mca-19)
