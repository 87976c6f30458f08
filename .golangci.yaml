version: "2"

run:
  timeout: 30m

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/sublet-dev/sublet]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gochecknoglobals
    - gochecknoinits
    - gosec
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    gosec:
      # Names of Secrets are not secrets, and files and programs are named by whoever runs the command.
      excludes: [G101, G204, G304, G702, G703]
    misspell:
      ignore-rules: [creater] # Upstream's interface.
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-return
        - name: error-strings
        - name: exported
        - name: package-comments
        - name: receiver-naming
        - name: unused-parameter
        - name: var-naming
    staticcheck:
      dot-import-whitelist: [github.com/sublet-dev/sublet/test/harness]
    # Imports point one way. Each rule lists the Sublet packages that one layer may import.
    depguard:
      rules:
        leaves:
          list-mode: lax
          files: ["**/api/**", "**/internal/{changes,dns,fifo,front,gateway/splice,pki}/**", "!$test"]
          deny: &sublet [{pkg: github.com/sublet-dev/sublet, desc: "imports point one way; see docs/development.md"}]
        store:
          list-mode: lax
          files: ["**/internal/store/**", "!$test"]
          allow: [github.com/sublet-dev/sublet/internal/fifo]
          deny: *sublet
        translate:
          list-mode: lax
          files: ["**/internal/{batteries,quota,replicas,selfservice,sharedlb,templates,translate}/**", "!$test"]
          allow: [github.com/sublet-dev/sublet/api, github.com/sublet-dev/sublet/internal/changes]
          deny: *sublet
        archive:
          list-mode: lax
          files: ["**/internal/archive/**", "!$test"]
          allow: [github.com/sublet-dev/sublet/api, github.com/sublet-dev/sublet/internal/pki]
          deny: *sublet
        volumes:
          list-mode: lax
          files: ["**/internal/volumes/**", "!$test"]
          allow: [github.com/sublet-dev/sublet/internal/archive, github.com/sublet-dev/sublet/internal/translate]
          deny: *sublet
        controlplane:
          list-mode: lax
          files: ["**/internal/{controlplane,sandbox}/**", "!$test"]
          allow:
            - github.com/sublet-dev/sublet/api
            - github.com/sublet-dev/sublet/internal/controlplane
            - github.com/sublet-dev/sublet/internal/fifo
            - github.com/sublet-dev/sublet/internal/pki
            - github.com/sublet-dev/sublet/internal/quota
            - github.com/sublet-dev/sublet/internal/store
          deny: *sublet
        syncer:
          list-mode: lax
          files: ["**/internal/syncer/**", "!$test"]
          allow:
            - github.com/sublet-dev/sublet/api
            - github.com/sublet-dev/sublet/internal/changes
            - github.com/sublet-dev/sublet/internal/controlplane
            - github.com/sublet-dev/sublet/internal/translate
          deny: *sublet
        gateway:
          list-mode: lax
          files: ["**/internal/gateway/*.go", "!$test"]
          allow:
            - github.com/sublet-dev/sublet/api
            - github.com/sublet-dev/sublet/internal/changes
            - github.com/sublet-dev/sublet/internal/controlplane
            - github.com/sublet-dev/sublet/internal/dns
            - github.com/sublet-dev/sublet/internal/gateway/splice
            - github.com/sublet-dev/sublet/internal/quota
            - github.com/sublet-dev/sublet/internal/translate
          deny: *sublet
        server:
          list-mode: lax
          files: ["**/internal/{server,tenant}/**", "!$test"]
          deny: [{pkg: github.com/sublet-dev/sublet/internal/cli}, {pkg: github.com/sublet-dev/sublet/internal/sandbox}]
        tenant:
          list-mode: lax
          files: ["**/internal/tenant/**", "!$test"]
          deny: [{pkg: github.com/sublet-dev/sublet/internal/server}]
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tenants can still use these, so Sublet must know them.
      - {linters: [staticcheck], text: "SA1019: .*(Endpoints|EndpointSubset|ExternalIPs) is deprecated"}
      # Property tests are seeded, and test servers echo their input.
      - {linters: [gosec], path: _test\.go, text: "G115|G404|G705"}
      # The admin API answers with application/octet-stream. gosec reports this in some runs only, so a nolint directive would be unused in others.
      - {linters: [gosec], path: internal/server/snapshots\.go, text: "G705"}
