#!/usr/bin/env bash
# Makes the stubs under snapflight/v1. Needs Go, and `pip install grpcio-tools` for protoc.
set -euo pipefail
cd "$(dirname "$0")"
python -m grpc_tools.protoc -I../../proto snapflight/v1/snapflight.proto snapflight/v1/values.proto \
    --plugin=protoc-gen-go="$(go tool -n protoc-gen-go)" --go_out=. \
    --plugin=protoc-gen-go-grpc="$(go tool -n protoc-gen-go-grpc)" --go-grpc_out=.
