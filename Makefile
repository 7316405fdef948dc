VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
IMAGE ?= pannier:local
TOOLS := $(shell scripts/tools path)

export PATH := $(PATH):$(TOOLS):/usr/sbin:/sbin
export CGO_ENABLED := 0
export GOFLAGS += -buildvcs=false -trimpath

# The tests that start Nomad run apart from the rest, so that they have the machine to themselves.
QUICK = $$(go list ./... | grep -v '/test/nomad$$')

.PHONY: build demo test quick lint bench image root

build: ## Build the static bin/pannier
	@scripts/tools build
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/pannier ./cmd/pannier

demo: root ## Show Pannier on real Nomad and Consul; KEEP=1 leaves the cluster up
	@scripts/tools demo
	@$(MAKE) --no-print-directory build
	@go build -o bin/demo ./test/demo
	@bin/demo $(if $(KEEP),-keep)

quick: root ## Unit tests and the local back end's conformance suite
	@scripts/tools quick
	go test $(QUICK)

test: root ## Everything
	@scripts/tools test
	go test ./...

lint: ## go vet and golangci-lint, on the tests too
	@scripts/tools lint
	go vet ./...
	$(TOOLS)/golangci-lint run

bench: root build ## The benchmark; pass its options in ARGS
	go run ./test/bench $(ARGS)

image: build ## A container image that holds the binary alone
	docker build --tag $(IMAGE) .

root:
	@[ "$$(id -u)" = 0 ] || { echo 'Root is needed, to make mounts and namespaces. Run: sudo env "PATH=$$PATH" make $(MAKECMDGOALS)' >&2; exit 1; }
