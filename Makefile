VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo v0.0.0+$$(git rev-parse --short HEAD 2>/dev/null || echo source))
ENGINES := consul terraform tofu
PROVIDERS := $(addprefix terraform-provider-,local_v2.9.0 dns_v3.5.0 consul_v2.23.0)
AWS_PROVIDER := terraform-provider-aws_v4.23.0
KILL_PROVIDERS := $(addprefix terraform-provider-,random_v3.7.2 time_v0.13.1 tls_v4.1.0)
# The packages in which an `if` header may only set what its condition tests.
PLAIN_IFS := controller/... driver/... internal/watch/... internal/secrets daemon internal/limit
export PATH := $(PATH):$(CURDIR)/.tools/bin

.PHONY: build tools demo test test-all test-upgrade lint fuzz bench soak dist clean

build: ## bin/lockstep
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/lockstep ./cmd/lockstep

tools: ## the real programs that `make test` runs
	.ci/tools $(ENGINES) $(PROVIDERS) terraform-1.14.3 vault nginx named dig promtool ps

demo: build ## a pool that follows a dev Consul; KEEP=1 leaves it running
	.ci/tools consul terraform
	examples/demo/run bin/lockstep

# Most of an end-to-end test is waiting, so more run at once than there are cores, and they start first, beside two other packages.
# Go's cache can't see the binary that those tests build, so it is turned off. `make lint` runs vet.
TESTS := -count 1 -vet off -p 3 -parallel 8 -timeout 1h ./e2e ./...

test: tools ## unit and end-to-end tests, on one engine
	go test $(TESTS)

test-all: tools ## with the race detector, every engine and the heavy targets
	.ci/tools $(AWS_PROVIDER) $(KILL_PROVIDERS) terraform-0.13.7 terraform-1.5.7 weed initdb postgres haproxy socat nomad moto_server chromium
	go test -tags full -race $(TESTS)

test-upgrade: ## from each release's own program, which is built from git's history
	.ci/tools $(ENGINES) weed ps
	go test ./e2e -tags full,pin -count 1 -parallel 6 -timeout 1h -run '^TestUpgrade'

# The linter's cache holds paths, so one that checkouts share reports on another's files.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint
lint:
	.ci/tools golangci-lint
	go vet -tags bench,full,pin,soak ./...
	env golangci-lint run ./... ./.ci/ifheader
	go test ./.ci/ifheader
	go run ./.ci/ifheader $(PLAIN_IFS)

fuzz:
	go test ./config -run '^$$' -fuzz FuzzLoad -fuzztime 1m -fuzzminimizetime 10x
	go test ./api -run '^$$' -fuzz FuzzTaskRequest -fuzztime 1m -fuzzminimizetime 10x

bench: ## BENCH='-bench.compare=PROGRAM', or '-run TestBench/NAME'
	.ci/tools $(ENGINES) $(PROVIDERS) $(AWS_PROVIDER) $(KILL_PROVIDERS) terraform-provider-aws_v6.46.0 ps
	go test ./e2e -tags bench -count 1 -timeout 6h -v -run TestBench $(BENCH)

soak: ## SOAK='-soak.worlds=LIST -soak.seed=N -soak.faults=N -soak.round=N -soak.time=D -soak.members=N -soak.only=REGEXP', or '-run TestUpgradeUnderLoad'
	.ci/tools $(ENGINES) ps prlimit weed initdb postgres
	go test ./e2e -tags soak -count 1 -parallel 18 -timeout 24h -v -run TestSoak $(SOAK)

dist: ## archives, .deb packages and checksums in dist/
	packaging/dist $(VERSION)

clean:
	rm -rf .cache bin dist
