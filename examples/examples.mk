# The recipes behind `make example NAME=`, which runs this file from the project's root.
.PHONY: usage built resnet50 detector audio whisper decoder decoder-files

usage:
	@echo "Name one, as in: make example NAME=resnet50. The others are detector, audio, whisper and decoder." >&2; exit 2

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

whisper: built
	@scripts/setup models speech
	@.venv-models/bin/python examples/audio/whisper.py $(FLAGS)

build/decoder/decoder.pt2: examples/decoder/export.py
	@scripts/setup models
	@.venv-models/bin/python $< build/decoder

decoder-files: built build/decoder/decoder.pt2
	@$(CC) -O2 -Iinclude examples/decoder/generate.c build/libhexcast.a -lm -lpthread -ldl -o build/generate

decoder: decoder-files
	@.venv-models/bin/python examples/decoder/decoder.py build/decoder $(FLAGS)
