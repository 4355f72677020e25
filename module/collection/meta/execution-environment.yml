# The collection carries a static binary, so it needs no Python or system package.
version: 1
dependencies: {}
