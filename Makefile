# One set of build flags everywhere: each new set costs a whole build of Kubernetes.
export CGO_ENABLED := 0

GOLANGCI_LINT_VERSION := v2.16.0
GOLANGCI_LINT := bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
TAGS := e2e,bench
SUBLET := $(CURDIR)/bin/sublet

.PHONY: build image dist test-image test test-race e2e e2e-dedicated e2e-stores e2e-old-host move fuzz bench conformance conformance-sample vet lint generate verify-generated

build:
	go build -o bin/ ./cmd/sublet

# Each platform is a whole build of its own.
dist/%/sublet: FORCE
	GOOS=$(firstword $(subst -, ,$*)) GOARCH=$(lastword $(subst -, ,$*)) go build -ldflags '-s -w' -o $@ ./cmd/sublet
FORCE:

bin/image: FORCE
	go -C hack/tools build -o $(CURDIR)/bin/ ./image

# Writes dist/sublet-image-ARCH.tar. With PUSH=1 it also pushes them as IMAGE, with Docker's stored credentials.
IMAGE := example.com/sublet:dev
ARCHES := amd64 arm64
image: bin/image $(ARCHES:%=dist/linux-%/sublet)
	bin/image $(if $(PUSH),-push) $(IMAGE) dist $(foreach arch,$(ARCHES),$(arch)=dist/linux-$(arch)/sublet)

PLATFORMS := linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
dist: $(PLATFORMS:%=dist/%/sublet)
	for platform in $(PLATFORMS); do tar -czf dist/sublet-$$platform.tar.gz LICENSE -C dist/$$platform sublet || exit; done
	tar -czf dist/sublet-chart.tgz --exclude '*.go' chart
	cd dist && shasum -a 256 *.tar.gz *.tgz > checksums.txt

# What a test bed installs.
TEST_IMAGE := $(CURDIR)/dist/sublet-image-amd64.tar
test-image:
	[ -n "$$KUBECONFIG" ] || $(MAKE) image ARCHES=amd64 PUSH=

# Unit and integration tests. They need only Go.
test:
	go test -parallel 8 -timeout 20m ./...

# The same under the race detector, which needs a C compiler. A server that is killed reports no race.
test-race: build
	CGO_ENABLED=1 SUBLET_BIN=$(SUBLET) go test -race -vet=off -parallel 4 -timeout 30m -skip TestCrashes ./internal/... ./test/integration

ADDONS := --addons
# These run on the host in KUBECONFIG, or else on a test bed of their own.
e2e: build test-image
	go test -c -tags $(TAGS) -o bin/ ./test/e2e
	SUBLET_BIN=$(SUBLET) SUBLET_IMAGE_TAR=$(TEST_IMAGE) hack/on-host $(ADDONS) bin/e2e.test -test.v -test.parallel 4 -test.timeout 30m $(ARGS)

# That and the conformance sample, with Dedicated tenants in place of Virtual ones.
e2e-dedicated:
	SUBLET_E2E_MODE=Dedicated $(MAKE) e2e conformance-sample

# Replicas on three etcd members, and SQLite and PostgreSQL through kine.
e2e-stores: build test-image
	go test -c -tags $(TAGS) -o bin/ ./test/e2e
	kine=$$(hack/testbed/stores kine) && postgresql=$$(hack/testbed/stores postgresql) && \
	KUBECONFIG= SUBLET_BIN=$(SUBLET) SUBLET_IMAGE_TAR=$(TEST_IMAGE) SUBLET_E2E_POSTGRESQL=$$postgresql hack/on-host sh -ec \
		"SUBLET_E2E_KINE=\$$(hack/testbed/testbed image example.com/kine:test $$kine) bin/e2e.test -test.v -test.run ^TestStores -test.timeout 30m $(ARGS)"

# Tenants of the newest version, on a host of the oldest.
e2e-old-host:
	cache=$$(hack/testbed/older 1.34.3) && KUBECONFIG= TESTBED_CACHE=$$cache $(MAKE) e2e ADDONS= ARGS='-test.run "TwoTenants/installed|Features/(a_settled|Dedicated|streams|lifecycle|volumes|projected)"'

# Moves tenants, with their volumes, from one test bed to a second.
move: build test-image
	go test -c -tags $(TAGS) -o bin/ ./test/e2e
	dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT && for way in Out In; do \
		KUBECONFIG= SUBLET_BIN=$(SUBLET) SUBLET_IMAGE_TAR=$(TEST_IMAGE) SUBLET_E2E_MOVE=$$dir \
		hack/on-host bin/e2e.test -test.v -test.run "^TestMove$$way$$" -test.timeout 30m || exit; \
	done

fuzz:
	go test -run '^$$' -fuzz FuzzSnapshot -fuzztime 1m -fuzzminimizetime 10x $(ARGS) ./internal/archive

# Each benchmark gets a test bed of its own, and leaves its tenants in it.
BENCH := Density InUse API Neighbours Paths Scale Churn Claims Clone Dedicated Gateway Upgrade
bench: build test-image
	go test -c -tags $(TAGS) -o bin/ ./test/bench
	kine=$$(hack/testbed/stores kine) && for name in $(BENCH); do \
		KUBECONFIG= SUBLET_BIN=$(SUBLET) SUBLET_BENCH_KINE=$$kine SUBLET_IMAGE_TAR=$(TEST_IMAGE) \
		hack/on-host bin/bench.test -test.v -test.bench "^Benchmark$$name$$" -test.benchtime 1x -test.timeout 60m $(ARGS) || exit; \
	done

# Upstream's conformance suite, on a test bed.
TENANT := examples/conformance.yaml
conformance: build test-image
	hack/conformance $(TEST_IMAGE) $(TENANT) $(ARGS)

conformance-sample: build test-image
	hack/conformance $(TEST_IMAGE) $(TENANT) --focus="$$(paste -sd'|' hack/conformance-sample.txt)" --skip='\[(Serial|Slow)\]'

vet:
	go vet -tags $(TAGS) ./...
	go -C hack/tools vet ./...

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run --build-tags $(TAGS) ./...
	cd hack/tools && $(CURDIR)/$(GOLANGCI_LINT) run ./...

$(GOLANGCI_LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@

KINDS := tenant tenanttemplate clusterresourcequota sharedloadbalancer loadbalancerpool
generate:
	go -C hack/tools build -o $(CURDIR)/bin/ tool
	bin/controller-gen object crd paths=./api/... output:crd:dir=api/v1alpha1
	for kind in $(KINDS); do go run ./hack/apidoc $${kind}s > docs/$$kind.md || exit; done
	go mod tidy

GENERATED := api/v1alpha1/zz_generated.deepcopy.go api/v1alpha1/*.yaml $(KINDS:%=docs/%.md) go.mod go.sum

verify-generated:
	@before=$$(cat $(GENERATED) | cksum) && $(MAKE) generate && [ "$$before" = "$$(cat $(GENERATED) | cksum)" ] || \
		{ echo "generated files were out of date: run 'make generate' and commit the result"; exit 1; }
