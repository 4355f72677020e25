name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The tests use Debian 12's packages, and make namespaces and containers of their own.
    container:
      image: golang:1.26-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - name: Let git read a checkout that the runner's account owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
