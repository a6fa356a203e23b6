// Stubs straight from the .proto files, and the rules for errors that every caller shares.
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const definitions = loader.loadSync(
  ["run", "worker", "workflow"].map((name) => `flowkeel/v1/${name}.proto`),
  {
    includeDirs: [fileURLToPath(new URL("../../protos", import.meta.url))],
    enums: String,
    longs: Number,
    defaults: true,
  },
);
const api = grpc.loadPackageDefinition(definitions).flowkeel.v1;

export function connect(service) {
  // Plaintext suits this machine only. Across a network, use grpc.credentials.createSsl().
  return new api[service](process.env.FLOWKEEL_ADDRESS ?? "127.0.0.1:7470", grpc.credentials.createInsecure(), {
    "grpc.max_receive_message_length": 64 << 20,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
  });
}

export function headers() {
  const metadata = new grpc.Metadata();
  if (process.env.FLOWKEEL_API_KEY) metadata.set("authorization", `Bearer ${process.env.FLOWKEEL_API_KEY}`);
  return metadata;
}

export function isPassing(error) {
  const refusedByEngine = error.metadata?.get("grpc-status-details-bin").length > 0;
  // Without the engine's details, RESOURCE_EXHAUSTED is gRPC's word for a message that is too large.
  if (error.code === grpc.status.RESOURCE_EXHAUSTED) return refusedByEngine;
  return error.code === grpc.status.UNAVAILABLE || error.code === grpc.status.CANCELLED;
}

// Sends the same request until the engine answers, so use it only for calls that are safe to repeat.
export async function call(stub, method, request) {
  for (let failures = 0; ; failures++) {
    try {
      return await new Promise((resolve, reject) =>
        stub[method](request, headers(), (error, reply) => (error ? reject(error) : resolve(reply))),
      );
    } catch (error) {
      if (!isPassing(error)) throw error;
      if (failures === 0) console.error(`waiting for the engine: ${error.details}`);
      await sleep(250);
    }
  }
}

export function quit(error) {
  console.error(error.details ?? error);
  process.exit(2);
}
