#!/usr/bin/env bash
# grpcurl.sh ADDRESS: drives the control plane by reflection, with embed.calbin in a model root.
set -euo pipefail
address=$1
call() { grpcurl -plaintext -d "$2" "$address" "berth.v1.Berth/$1"; }

grpcurl -plaintext "$address" list
call CreateVirtualDevice '{"name": "search", "chips": ["sim0-1"]}'
call LoadModel '{"name": "embed", "virtual_device": "search"}'
call Reset '{"name": "sim0-1"}'
call UnloadModel '{"name": "embed"}'
call DeleteVirtualDevice '{"name": "search"}'
