#!/usr/bin/env bash
# Makes the stubs under snapflight_api/v1. Needs `pip install grpcio-tools`.
set -euo pipefail
cd "$(dirname "$0")"
# protoc names a Python package after the files' folder, and `snapflight` is the name of the client's own package.
mkdir -p snapflight_api/v1
for name in snapflight values; do
    sed 's|^import "snapflight/|import "snapflight_api/|' "../../proto/snapflight/v1/$name.proto" >"snapflight_api/v1/$name.proto"
done
python -m grpc_tools.protoc -I. snapflight_api/v1/*.proto --python_out=. --grpc_python_out=.
