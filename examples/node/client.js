// node client.js GUEST NIGHTS: registers booking.yaml, runs it, and prints how it ended.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { call, connect, quit } from "./flowkeel.js";

const [guest = "guest-1", nights = "2"] = process.argv.slice(2);
const text = readFileSync(new URL("booking.yaml", import.meta.url), "utf8");

await call(connect("WorkflowService"), "registerWorkflows", {
  documents: [{ name: "booking.yaml", text }],
}).catch(quit);

const { result } = await call(connect("RunService"), "createRun", {
  workflowId: "booking",
  inputsJson: JSON.stringify({ guest, nights: Number(nights) }),
  requestId: randomUUID(), // every retry gets this same run
  wait: true,
}).catch(quit);

console.log(
  JSON.stringify({
    runId: result.runId,
    status: result.status,
    outputs: JSON.parse(result.outputsJson || "{}"),
    error: result.error?.code,
    compensation: result.compensationStatus,
  }),
);
process.exitCode = result.status === "RUN_STATUS_COMPLETED" ? 0 : 1;
