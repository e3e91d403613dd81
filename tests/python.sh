#!/usr/bin/env bash
# Runs the oracle environment's Python from a runfiles folder, with `berth` on PATH.
set -euo pipefail
export PATH=$PWD/bin:$PWD/../oracle:$PATH
export PYTHONPATH=$PWD PYTHONDONTWRITEBYTECODE=1
unset BERTH_DRIVER_PATH
exec python "$@"
