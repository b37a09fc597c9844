BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

.PHONY: all test clean

all:
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build $(BUILD) -j $(JOBS)

test: all
	@cmake --build $(BUILD) -j $(JOBS) --target tests
	@ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure

clean:
	rm -rf build build-*
