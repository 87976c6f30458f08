name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        target: [verify-generated, vet, lint, test, test-race]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: make ${{ matrix.target }}

  # The test bed needs cgroup v1, which these runners do not have.
  e2e:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - name: Start kind, with a route to its pods
        run: |
          go run sigs.k8s.io/kind@v0.33.0 create cluster --wait 3m --kubeconfig "$RUNNER_TEMP/kubeconfig"
          node=$(docker inspect -f '{{.NetworkSettings.Networks.kind.IPAddress}}' kind-control-plane)
          sudo ip route add 10.244.0.0/16 via "$node"
      - run: make e2e KUBECONFIG="$RUNNER_TEMP/kubeconfig"
