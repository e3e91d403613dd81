#!/usr/bin/env bash
# curl.sh http://127.0.0.1:8000: lists the models, and asks chat a question twice.
set -euo pipefail
question='"model": "chat", "temperature": 0, "max_tokens": 20,
  "messages": [{"role": "user", "content": "What is the capital of France?"}]'
call() { curl --silent --show-error --fail-with-body --no-buffer "$@"; }

call "$1/v1/models"
call "$1/v1/chat/completions" -H 'Content-Type: application/json' -d "{$question}"
call "$1/v1/chat/completions" -H 'Content-Type: application/json' -d "{$question, \"stream\": true}"
