version: "2"
run:
  build-tags: [e2e]
linters:
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - exhaustive
    - gochecknoinits
    - gocritic
    - gocyclo
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    gocyclo: {min-complexity: 20}
    exhaustive: {default-signifies-exhaustive: true}
    gocritic:
      disabled-checks: [appendAssign]
    depguard:
      # Dependencies point one way: the command, the parts, the libraries, the public packages.
      rules:
        everything:
          deny:
            - {pkg: k8s.io/kubernetes, desc: it is not a library}
        public:
          files: ["**/api/**", "**/plugin/*.go", "!**/examples/**"]
          deny:
            - {pkg: github.com/narthex-dev/narthex/internal, desc: the public packages stand alone}
        libraries:
          files: ["**/internal/**", "!**/internal/cli/**", "!**/internal/admission/**", "!**/internal/lockout/**", "!**/internal/peerpod/**", "!**/internal/tenant/**"]
          deny:
            - {pkg: github.com/narthex-dev/narthex/internal/admission, desc: a library may not import a part}
            - {pkg: github.com/narthex-dev/narthex/internal/lockout, desc: a library may not import a part}
            - {pkg: github.com/narthex-dev/narthex/internal/peerpod, desc: a library may not import a part}
            - {pkg: github.com/narthex-dev/narthex/internal/tenant, desc: a library may not import a part}
            - {pkg: github.com/narthex-dev/narthex/internal/cli, desc: only Main imports the command}
        admission:
          files: ["**/internal/admission/**"]
          deny:
            - {pkg: github.com/narthex-dev/narthex/internal/lockout, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/peerpod, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/tenant, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/cli, desc: parts meet only in the command}
        lockout:
          files: ["**/internal/lockout/**"]
          deny:
            - {pkg: github.com/narthex-dev/narthex/internal/admission, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/peerpod, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/tenant, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/cli, desc: parts meet only in the command}
        peerpod:
          files: ["**/internal/peerpod/**"]
          deny:
            - {pkg: github.com/narthex-dev/narthex/internal/admission, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/lockout, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/tenant, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/cli, desc: parts meet only in the command}
        tenant:
          files: ["**/internal/tenant/**"]
          deny:
            - {pkg: github.com/narthex-dev/narthex/internal/admission, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/lockout, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/peerpod, desc: parts meet only in the command}
            - {pkg: github.com/narthex-dev/narthex/internal/cli, desc: parts meet only in the command}
        decisions:
          files:
            - "**/internal/policy/**"
            - "!**/internal/policy/audit/**"
            - "**/internal/seal/**"
            - "**/internal/tenant/translate/**"
            - "**/internal/peerpod/{guest,limit,sizing}/**"
            - "!$test"
          deny:
            - {pkg: k8s.io/client-go, desc: decisions do no I/O}
            - {pkg: sigs.k8s.io/controller-runtime, desc: decisions do no I/O}
            - {pkg: net/http, desc: decisions do no I/O}
  exclusions:
    presets: [std-error-handling]
    rules:
      # A test's callbacks have the signature that their caller asks for.
      - {path: _test\.go, linters: [unparam], text: is always nil}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/narthex-dev/narthex]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
