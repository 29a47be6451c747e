version: "2"

run:
  build-tags: [bench, soak]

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
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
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
    # Imports point one way: cmd, api, controller, then driver, templates, state
    # and watch, then the leaves. Each heavy library has one importer.
    depguard:
      rules:
        below-api:
          files: ["!**/cmd/**", "!**/internal/app/api/**", "!**/e2e/**"]
          deny:
            - pkg: github.com/lockstep-sync/lockstep/internal/app/api
            - pkg: github.com/hashicorp/cli
        below-controller:
          files: ["!**/cmd/**", "!**/internal/app/api/**", "!**/internal/app/metrics/**", "!**/e2e/**"]
          deny:
            - pkg: github.com/lockstep-sync/lockstep/controller
        below-driver:
          files: ["!**/cmd/**", "!**/controller/**", "!**/internal/app/doctor/**"]
          deny:
            - pkg: github.com/lockstep-sync/lockstep/driver
            - pkg: github.com/lockstep-sync/lockstep/internal/watch
        leaves:
          files: ["**/config/**", "**/internal/consul/**", "**/internal/failure/**", "**/internal/lease/**", "**/internal/snapshot/**"]
          deny:
            - pkg: github.com/lockstep-sync/lockstep/state
            - pkg: github.com/lockstep-sync/lockstep/templates
        terraform-exec:
          files: ["!**/driver/**"]
          deny:
            - pkg: github.com/hashicorp/terraform-exec
            - pkg: github.com/hashicorp/hc-install
        bbolt:
          files: ["!**/state/**"]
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
