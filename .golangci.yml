version: "2"

run:
  build-tags: [bench, full, pin, soak]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/lockstep-sync/lockstep]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - gosec
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go|internal/testenv|e2e/
        linters: [gosec, unparam]
      # forbidigo is for the pure packages alone; see the depguard rule "pure".
      - path-except: ^(controller/internal/(machine|attempt|guard|roster|taskset)|driver/internal/recovery|driver/moduletest/verdict)/
        linters: [forbidigo]
      - path: _test\.go
        linters: [forbidigo]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
      allow-unused: true # what nilerr and gosec report differs between builds of the linter
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker|Timer|Ticker)$
          msg: a pure package is given the time, and returns a deadline
        - pattern: ^rand\.(N|Int\w*|Uint\w*|\w*Float\w*|Perm|Shuffle|Read|Seed)$
          msg: a pure package is given its random numbers, or a seeded source
        - pattern: ^(fmt\.(Print|Scan)\w*|print|println)$
          msg: a pure package does no I/O
    gosec:
      excludes:
        - G115 # file descriptors and ports fit their types
        - G117 # fields named like secrets hold secrets
        - G204 # running the operator's programs is the job
        - G304 # and so is reading their files
        - G404 # jitter needs no cryptography
        - G702 # as G204
        - G703 # as G304
        - G704 # the operator chooses every address
    revive:
      rules:
        - name: exported
          arguments: [disable-checks-on-methods]
        - name: package-comments
        - name: context-as-argument
          arguments: [{ allow-types-before: "*testing.T,testing.TB" }]
        - name: error-strings
        - name: receiver-naming
        - name: var-naming
        - name: unreachable-code
    # Imports point down the table in docs/architecture.md, and each heavy library has
    # one importer. A pkg stands for all below it too, unless it ends in $.
    depguard:
      rules:
        below-cmd:
          files: ["!**/cmd/**"]
          deny:
            - pkg: github.com/hashicorp/cli
        signals-are-for-cmd:
          files: ["**/daemon/**", "**/api/**"]
          deny:
            - pkg: os/signal
        below-daemon:
          files: ["!**/cmd/**", "!**/daemon/**", "!$test"]
          deny:
            - pkg: github.com/lockstep-sync/lockstep/daemon
        below-api:
          files: ["!**/cmd/**", "!**/daemon/**", "!**/api/**", "!$test"]
          deny:
            - pkg: github.com/lockstep-sync/lockstep/api
        below-controller:
          files: ["!**/cmd/**", "!**/daemon/**", "!**/api/**", "!**/controller/**", "!$test"]
          deny:
            - pkg: github.com/lockstep-sync/lockstep/controller
        parts-of-controller:
          files: ["**/controller/internal/**", "**/controller/{why,placement}/**", "!$test"]
          deny:
            - pkg: github.com/lockstep-sync/lockstep/controller$
            - pkg: github.com/lockstep-sync/lockstep/driver$
            - pkg: github.com/lockstep-sync/lockstep/internal/cluster
            - pkg: github.com/lockstep-sync/lockstep/internal/watch
        below-driver:
          files: ["!**/cmd/**", "!**/daemon/**", "!**/api/**", "!**/controller/**", "!$test"]
          deny:
            - pkg: github.com/lockstep-sync/lockstep/driver$
        services:
          files: ["**/internal/{audit,cluster,limit,notify,secrets,watch}/**", "!$test"]
          list-mode: lax
          deny: &own [{ pkg: github.com/lockstep-sync/lockstep, desc: "see the table in docs/architecture.md" }]
          allow:
            - github.com/lockstep-sync/lockstep/config
            - github.com/lockstep-sync/lockstep/internal/
            - github.com/lockstep-sync/lockstep/state
        store:
          files: ["**/state/store/**", "!$test"]
          list-mode: lax
          deny: *own
          allow:
            - github.com/lockstep-sync/lockstep/config
            - github.com/lockstep-sync/lockstep/internal/failure
            - github.com/lockstep-sync/lockstep/internal/gzipped
            - github.com/lockstep-sync/lockstep/internal/kv
            - github.com/lockstep-sync/lockstep/internal/lease
            - github.com/lockstep-sync/lockstep/internal/snapshot
            - github.com/lockstep-sync/lockstep/internal/wait
            - github.com/lockstep-sync/lockstep/state$
        plumbing:
          files: ["**/internal/{kv,lease,consul,process}/**", "!$test"]
          list-mode: lax
          deny: *own
          allow:
            - github.com/lockstep-sync/lockstep/config
            - github.com/lockstep-sync/lockstep/internal/consul
            - github.com/lockstep-sync/lockstep/internal/failure
            - github.com/lockstep-sync/lockstep/internal/gzipped
            - github.com/lockstep-sync/lockstep/internal/lease
            - github.com/lockstep-sync/lockstep/internal/wait
        # The values, and the rules that need nothing else.
        values:
          files: ["**/{config,templates,driver/workspace,controller/why,controller/placement}/**", "**/state/*.go", "**/internal/{guard,roster,taskset,snapshot,failure}/**", "**/internal/{cron,filter,gzipped,hcltext,redact,runlog,sorted,wait}/**", "!$test"]
          list-mode: lax
          deny: *own
          allow:
            - github.com/lockstep-sync/lockstep/config
            - github.com/lockstep-sync/lockstep/controller/placement
            - github.com/lockstep-sync/lockstep/driver/workspace
            - github.com/lockstep-sync/lockstep/internal/cron
            - github.com/lockstep-sync/lockstep/internal/failure
            - github.com/lockstep-sync/lockstep/internal/filter
            - github.com/lockstep-sync/lockstep/internal/hcltext
            - github.com/lockstep-sync/lockstep/internal/snapshot
            - github.com/lockstep-sync/lockstep/internal/sorted
            - github.com/lockstep-sync/lockstep/state$
        # These decide and never act, so that a seed replays them exactly.
        pure:
          files: ["**/controller/internal/{machine,attempt,guard,roster,taskset}/**", "**/driver/internal/recovery/**", "**/driver/moduletest/verdict/**", "!$test"]
          deny:
            - { pkg: context, desc: &pure "a pure package has no context, lock, I/O or chance" }
            - { pkg: sync, desc: *pure }
            - { pkg: os, desc: *pure }
            - { pkg: io, desc: *pure }
            - { pkg: net, desc: *pure }
            - { pkg: log, desc: *pure }
            - { pkg: syscall, desc: *pure }
            - { pkg: crypto/rand, desc: *pure }
            - { pkg: golang.org/x/sync, desc: *pure }
            - { pkg: github.com/google/uuid, desc: *pure }
            - { pkg: github.com/hashicorp/go-hclog, desc: *pure }
            - { pkg: github.com/lockstep-sync/lockstep/internal/wait, desc: *pure }
            - { pkg: github.com/lockstep-sync/lockstep/internal/consul, desc: *pure }
            - { pkg: github.com/lockstep-sync/lockstep/internal/kv, desc: *pure }
            - { pkg: github.com/lockstep-sync/lockstep/internal/lease, desc: *pure }
            - { pkg: github.com/lockstep-sync/lockstep/internal/process, desc: *pure }
            - { pkg: github.com/lockstep-sync/lockstep/state/store, desc: *pure }
        terraform-exec:
          files: ["!**/driver/**"]
          deny:
            - pkg: github.com/hashicorp/terraform-exec
            - pkg: github.com/hashicorp/hc-install
        bbolt:
          files: ["!**/internal/kv/**", "!$test"]
          deny:
            - pkg: go.etcd.io/bbolt
        hcat:
          files: ["!**/internal/watch/**", "!**/internal/secrets/**"]
          deny:
            - pkg: github.com/hashicorp/hcat
        hclwrite:
          files: ["!**/templates/**"]
          deny:
            - pkg: github.com/hashicorp/hcl/v2/hclwrite
        tests-only:
          files: ["!$test", "!**/internal/testenv/**"]
          deny:
            - pkg: github.com/lockstep-sync/lockstep/internal/testenv
