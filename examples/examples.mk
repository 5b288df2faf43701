# The recipes behind `make example NAME=`, which runs this file from the project's root.
.PHONY: usage built resnet50 detector audio decoder federated

usage:
	@echo "Name one, as in: make example NAME=resnet50. The others are detector, audio, decoder and federated." >&2; exit 2

built:
	@$(MAKE) --no-print-directory setup release

resnet50: built
	@scripts/setup models
	@.venv-models/bin/python examples/resnet50/resnet50.py $(FLAGS)

detector: built
	@scripts/setup test
	@.venv/bin/python examples/detector/detect.py $(FLAGS)

audio: built
	@scripts/setup test
	@.venv/bin/python examples/audio/denoiser.py $(FLAGS)

from_pretrained = PATH="$(CURDIR)/.venv-models/bin:$$PATH" PYTHONPATH=python build/hexcast from-pretrained

decoder: built
	@scripts/setup models
	@$(from_pretrained) HuggingFaceTB/SmolLM2-135M-Instruct -o build/smollm.hxp $(FLAGS)
	@build/hexcast generate build/smollm.hxp --chat --prompt 'Why is the sky blue?' --max-tokens 60
	@$(CC) -Iinclude examples/decoder/chat.c -Lbuild -lhexcast-text -Wl,-rpath,$(CURDIR)/build -o build/chat
	@build/chat build/smollm.hxp 'What is the capital of France?'

federated: built
	@scripts/setup demo flower
	@PYTHONPATH=$(CURDIR)/python:examples/fashion_mnist .venv-flower/bin/python examples/federated/federate.py $(FLAGS)
