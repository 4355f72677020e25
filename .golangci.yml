version: "2"

run:
  build-tags: [e2e, acceptance]

linters:
  default: none
  enable:
    - copyloopvar
    - durationcheck
    - errcheck
    - errorlint
    - ineffassign
    - misspell
    - nolintlint
    - staticcheck
    - unconvert
    - unused
  settings:
    misspell:
      mode: restricted
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
