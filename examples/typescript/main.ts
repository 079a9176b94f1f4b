// Reads one customer of `snapflight demo` as it was on 1 September, through stubs that generate.sh makes.
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

import { SnapflightService } from "./snapflight/v1/snapflight_pb.js";

const baseUrl = (process.env.SNAPFLIGHT_SERVER ?? "grpc://127.0.0.1:8815").replace("grpc://", "http://");
const client = createClient(SnapflightService, createGrpcTransport({ baseUrl }));

const { chunk } = await client.getRows({
  table: "shop.customers",
  probes: [
    {
      key: [{ kind: { case: "integer", value: 7n } }],
      when: { case: "at", value: { form: { case: "text", value: "2025-09-01" } } },
    },
  ],
});
for (const { values } of chunk!.rows) {
  const row = Object.fromEntries(chunk!.columns.map((column, index) => [column.name, values[index].kind.value]));
  console.log(row.name, "owed", row.outstanding);
}
