"""Reads one customer of `snapflight demo` as it was on 1 September, through stubs that generate.sh makes."""

import os

import grpc
from snapflight_api.v1 import snapflight_pb2, snapflight_pb2_grpc, values_pb2

address = os.environ.get("SNAPFLIGHT_SERVER", "127.0.0.1:8815").removeprefix("grpc://")
with grpc.insecure_channel(address) as channel:
    probe = snapflight_pb2.Probe(key=[values_pb2.Value(integer=7)], at=values_pb2.Instant(text="2025-09-01"))
    request = snapflight_pb2.GetRowsRequest(table="shop.customers", probes=[probe])
    chunk = snapflight_pb2_grpc.SnapflightServiceStub(channel).GetRows(request).chunk
for values in chunk.rows:
    row = {column.name: value for column, value in zip(chunk.columns, values.values, strict=True)}
    print(row["name"].text, "owed", row["outstanding"].decimal)
