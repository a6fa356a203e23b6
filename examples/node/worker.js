// Serves nodes.js. Its tasks and their results outlive a broken stream, so a failover runs nothing twice.
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { call, connect, headers, isPassing, quit } from "./flowkeel.js";
import { Refusal, nodes } from "./nodes.js";

const CAPACITY = 64;
const attempts = new Map(); // by token, until the engine acknowledges the result
let stream = null;
let draining = false;

async function perform(task) {
  const attempt = { startedAt: performance.now(), stopper: new AbortController(), result: null };
  attempts.set(task.token, attempt);
  try {
    const outputs = await nodes[task.typeId].run(JSON.parse(task.inputsJson), task, attempt.stopper.signal);
    attempt.result = { token: task.token, outputsJson: JSON.stringify(outputs ?? {}) };
  } catch (error) {
    const declared = error instanceof Refusal;
    const code = declared ? error.code : "node_exception";
    const message = String(error?.message ?? error);
    attempt.result = { token: task.token, failure: { code, message, declared, retryable: !declared } };
  }
  stream?.write({ results: [attempt.result] });
}

function firstMessage() {
  const held = [];
  const results = [];
  for (const [token, { startedAt, result }] of attempts) {
    if (result) results.push(result);
    else held.push({ token, elapsedMs: Math.round(performance.now() - startedAt) });
  }
  const hello = { name: `${hostname()}:${process.pid}`, typeIds: Object.keys(nodes), capacity: CAPACITY, held };
  return { hello, results, draining };
}

async function serveOneStream(stub) {
  let heartbeat;
  let drained = false;
  stream = stub.work(headers());
  stream.write(firstMessage());
  try {
    for await (const response of stream) {
      if (response.heartbeatMs) {
        heartbeat = setInterval(() => stream.write({}), response.heartbeatMs);
        console.log("serving");
      }
      for (const token of response.acknowledged) attempts.delete(token);
      for (const task of response.tasks) {
        const known = attempts.get(task.token);
        if (!known) perform(task);
        else if (known.result) stream.write({ results: [known.result] });
      }
      for (const token of response.stop) attempts.get(token)?.stopper.abort();
      drained ||= response.draining;
      if (drained && attempts.size === 0) return;
    }
  } catch (error) {
    if (!isPassing(error)) quit(error);
  } finally {
    clearInterval(heartbeat);
    stream.cancel();
    stream = null;
  }
}

const nodeTypesJson = Object.entries(nodes).map(([typeId, { parameters }]) => JSON.stringify({ typeId, parameters }));
await call(connect("WorkflowService"), "declareNodeTypes", { nodeTypesJson }).catch(quit);

// The first signal finishes the tasks in hand. A second one leaves them to another worker.
for (const signal of ["SIGTERM", "SIGINT"]) {
  process.once(signal, () => {
    draining = true;
    stream?.write({ draining });
  });
}

const stub = connect("WorkerService");
while (!(draining && attempts.size === 0)) {
  await serveOneStream(stub);
  await sleep(100);
}
