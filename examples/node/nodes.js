// The node types of booking.yaml. A real one passes task.effectId downstream as its idempotency key.
import { setTimeout as sleep } from "node:timers/promises";

// Says that the node had no effect. After any other error, the engine treats its outcome as unknown.
export class Refusal extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

const required = (type) => ({ schema: { type }, required: true, exposed: true, connectable: true });

export const nodes = {
  "hotel.hold": {
    parameters: { guest: required("string") },
    async run({ guest }, task) {
      console.log(`holding a room for ${JSON.stringify(guest)}`);
      return { room: `room-${task.effectId.slice(-6)}` };
    },
  },
  "hotel.release": {
    parameters: { room: required("string") },
    async run({ room }) {
      console.log(`releasing ${room}`);
    },
  },
  "hotel.charge": {
    parameters: { nights: required("number") },
    async run({ nights }, task, signal) {
      if (nights > 14) throw new Refusal("card_declined", "the stay costs more than the card allows");
      console.log(`charging for ${nights} nights`);
      await sleep(100 * nights, null, { signal }); // stands for the call to a bank
      return { cents: nights * 9000 };
    },
  },
};
