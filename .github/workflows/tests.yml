name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everyday:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Run the README's test command
        shell: bash
        run: |
          command=$(grep -E '^python3 -m venv .*/pytest ' README.md)
          if [ "$RUNNER_OS" = Windows ]; then
            command=${command//.venv\/bin/.venv/Scripts}
            command=${command/python3/python}
          fi
          bash -c "$command"
