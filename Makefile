VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
IMAGE ?= pannier:local
PREFIX ?= /usr/local
PLATFORMS ?= linux-amd64 linux-arm64 windows-amd64
# A count, since Go 1.26 at times reports the end of a duration as a failure.
FUZZTIME ?= 100000x
TOOLS := $(shell scripts/tools path)

export PATH := $(PATH):$(TOOLS):/usr/sbin:/sbin
export CGO_ENABLED := 0
export GOFLAGS += -buildvcs=false -trimpath
export PANNIER_BIN := $(CURDIR)/bin/pannier

# gotestsum prints a line as each package or test ends, and repeats every failure's output at the end.
GOTEST = gotestsum --format $(1) -- -count=1 -timeout=15m $(2) $(ARGS)

# The packages that start whole clusters, the slowest first.
CLUSTER_TESTS := nomad operate jobs demo lab
KUBE_TESTS := kubevirt kubernetes
SLOW_TESTS := $(CLUSTER_TESTS) $(KUBE_TESTS) windows proof install

# Each group of tests gets the machine to itself.
.NOTPARALLEL:
.PHONY: build install dist demo test quick test-nomad test-guest test-kube test-windows test-proof test-proof-guest test-install test-beegfs test-lustre fuzz lint bench scale image root

# grpcnotrace leaves out gRPC's debug pages, and with them a quarter of the binary.
BUILD = go build -tags grpcnotrace -ldflags '-s -w -X main.version=$(VERSION)' -o $(1) ./cmd/pannier

build:
	@scripts/tools build
	$(call BUILD,bin/)

install: build
	scripts/install bin/pannier '$(PREFIX)' '$(DESTDIR)'

dist: build
	@scripts/tools dist
	for p in $(PLATFORMS); do GOOS=$${p%-*} GOARCH=$${p#*-} $(call BUILD,bin/$$p/) || exit; done
	scripts/dist '$(VERSION)' $(PLATFORMS)

# KEEP=1 leaves the cluster up.
demo: root build
	@scripts/tools demo
	@go build -o bin/demo ./test/demo
	@bin/demo $(if $(KEEP),-keep)

test: quick test-nomad test-guest test-kube test-windows test-proof

quick: root build
	@scripts/tools quick
	$(call GOTEST,pkgname,$$(go list ./... | grep -v $(SLOW_TESTS:%=-e /test/%$$)))

test-nomad: root build
	@scripts/tools test
	$(call GOTEST,testname,$(CLUSTER_TESTS:%=./test/%))

test-guest: root build
	@scripts/tools test
	scripts/guest-conformance $(if $(RUN),'$(RUN)')

test-kube: root build
	@scripts/tools kube
	$(call GOTEST,testname,$(KUBE_TESTS:%=./test/%))

test-windows: root build
	@scripts/tools windows
	$(call GOTEST,testname,./test/windows)

test-proof: root build
	@scripts/tools test
	$(call GOTEST,testname,./test/proof)

# These two would take `make test` past half an hour on two cores.
test-proof-guest: root build
	@scripts/tools test
	$(call GOTEST,standard-verbose,-tags guest -timeout=1h -run TestInTheGuest ./test/proof)

test-install: root build
	@scripts/tools install
	$(call GOTEST,testname,./test/install)

# Against the real file system that the environment names: see docs/beegfs.md.
test-beegfs: root build
	@scripts/tools quick
	PANNIER_SANDBOX_KEEP_NETWORK=1 $(call GOTEST,testname,-tags beegfs -run TestRealBeeGFS ./test/conformance)

# Likewise: see docs/lustre.md.
test-lustre: root build
	@scripts/tools quick
	PANNIER_SANDBOX_KEEP_NETWORK=1 $(call GOTEST,testname,-tags lustre -run TestRealLustre ./test/conformance)

# Each target in turn, for FUZZTIME.
fuzz:
	@scripts/tools build
	git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "./$${file%/*}" </dev/null || exit; done

lint:
	@scripts/tools lint
	go vet -tags guest,beegfs,lustre ./...
	go vet -tags standin ./plugin/backend/...
	$(TOOLS)/golangci-lint run
	GOOS=windows $(TOOLS)/golangci-lint run ./cmd/pannier ./plugin/windows ./plugin/server ./test/windows/relay

bench: root build
	go run ./test/bench $(ARGS)

scale: root build
	@scripts/tools test
	go run ./test/scale $(ARGS)

# BASE names another Debian image to build on, and BARE=1 leaves out all but the program.
image: build
	docker build --tag $(IMAGE) $(if $(BASE),--build-arg BASE=$(BASE)) $(if $(BARE),--target bare) .

root:
	@[ "$$(id -u)" = 0 ] || { echo 'Root is needed, to make mounts and namespaces. Run: sudo env "PATH=$$PATH" make $(MAKECMDGOALS)' >&2; exit 1; }
