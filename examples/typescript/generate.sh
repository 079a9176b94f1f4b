#!/usr/bin/env bash
# Makes the stubs under snapflight/v1. Needs npm, and `pip install grpcio-tools` for protoc.
set -euo pipefail
cd "$(dirname "$0")"
npm install --silent --no-package-lock
python -m grpc_tools.protoc -I../../proto snapflight/v1/snapflight.proto snapflight/v1/values.proto \
    --plugin=protoc-gen-es=node_modules/.bin/protoc-gen-es --es_out=. --es_opt=target=ts
