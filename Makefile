BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BUILD_TARGET = cmake --build $(BUILD) -j $(JOBS) --target
MAKEFLAGS += --no-print-directory

.PHONY: all configure dependencies demo test programs standin macos clean
.NOTPARALLEL:

all: configure
	@$(BUILD_TARGET) all

configure:
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)

dependencies:
	@scripts/install-dependencies

demo: dependencies all
	@scripts/demo $(BUILD)

test: dependencies programs
	@scripts/run-tests $(BUILD) $(JOBS)

# Everything that the tests run, and the benchmarks.
programs: configure
	@$(BUILD_TARGET) all tests standin examples benchmarks

standin: configure
	@$(BUILD_TARGET) standin

# Cross-builds for Apple silicon, on Debian.
macos:
	@scripts/cross-build-macos build-macos $(JOBS)

clean:
	rm -rf build build-*
