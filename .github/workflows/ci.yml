name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # The real data is not in the repository, so its tests skip here. docs/data.md says how to run them.
  make:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11"]
        target: [test, demo, build]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # a test installs an earlier release
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make ${{ matrix.target }}
