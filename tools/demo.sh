#!/usr/bin/env bash
# tools/bazel run //:demo
#
# Compiles a real model, serves it on a simulated chip, and talks to it.
set -euo pipefail

PATH=$PWD/bin:$PATH
work=$(mktemp -d /tmp/berth-demo.XXXXXX)
server=
cleanup() {
  [[ -z $server ]] || { kill "$server" && wait "$server"; } || true
  rm -rf "$work"
}
trap cleanup EXIT
cd "$work"
export BERTH_ADDRESS=unix:$work/berth.sock

show() {
  local word line='$'
  for word in "$@"; do
    [[ $word == *' '* ]] && word="\"$word\""
    line+=" $word"
  done
  printf '\n%s\n' "$line"
}
run() {
  show "$@"
  "$@"
}

request=(--chat --prompt "What is a harbour? Answer in two sentences." --max-tokens 80)
if ! run berth compile HuggingFaceTB/SmolLM2-135M-Instruct -o chat.calbin; then
  run berth compile openai-community/gpt2 -o chat.calbin
  request=(--prompt "The ship came into the harbour and" --max-tokens 40)
fi
run berth inspect chat.calbin

show berth serve --model-root . --allow-faults '&'
berth serve --model-root . --allow-faults >server.log 2>&1 &
server=$!
until berth health >/dev/null 2>&1; do
  kill -0 "$server" 2>/dev/null || { cat server.log && exit 1; }
  sleep 0.1
done

run berth load chat chat.calbin --chips sim0-1
run berth generate chat "${request[@]}" | tee undisturbed.txt
run berth health

printf '\n# The same request, on a chip that dies in the middle of it.\n'
run berth fault sim0-1 device-lost --after-jobs 10
run berth generate chat "${request[@]}" | tee disturbed.txt
cmp undisturbed.txt disturbed.txt
run berth events

run berth unload chat
run berth health
if berth health --json | grep -q '"memory_used_bytes":[1-9]'; then
  echo "The chip's memory did not come back." >&2
  exit 1
fi
printf '\nThe two answers are identical, and all chip memory is back.\n'
