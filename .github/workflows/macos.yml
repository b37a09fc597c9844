# GitHub's Macs are virtual and have no Neural Engine: this checks the native build and CPU path.
name: macOS
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: macos-15
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: make test CMAKE_FLAGS=-DANNEAL_WERROR=ON
      - run: make demo
      - run: build/anneal doctor --json
        continue-on-error: true
