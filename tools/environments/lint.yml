# Formatters and linters.
channels:
  - conda-forge
dependencies:
  - clang-tools=22
  # clang-tidy needs the compiler's own headers.
  - clangxx=22
  # For tools/lint/own_code_only.cc.
  - clangdev=22
  - buildifier
  - shellcheck
  - ruff
