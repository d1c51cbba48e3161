// The job's server-sent events. They are read with fetch, as EventSource cannot send the token.

import { Refusal, parse, request, sleep } from "./api.js";

const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 10_000;
// An overview comes every second, so a connection that is quiet for this long is dead.
const SILENCE_MS = 15_000;

/**
 * Follows these panels, reconnecting for ever. Returns a function that stops it.
 * @param {string[]} panels
 * @param {{onEvent: (type: string, data: any) => void, onLoss: (refusal?: string) => void,
 *          beforeRetry: (signal: AbortSignal) => Promise<void>}} listener
 */
export function follow(panels, { onEvent, onLoss, beforeRetry }) {
  const path = `events?panels=${panels.map(encodeURIComponent).join(",")}`;
  let isStopped = false;
  let connection;

  async function run() {
    let failures = 0;
    while (!isStopped) {
      connection = new AbortController();
      const { signal } = connection;
      let watchdog, refusal;
      const expectMore = () => {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => connection.abort(), SILENCE_MS);
      };
      try {
        expectMore();
        if (failures) await beforeRetry(signal);
        for await (const { type, data } of events(await request(path, { signal }))) {
          if (isStopped) break;
          expectMore();
          failures = 0;
          deliver(type, data);
        }
      } catch (error) {
        // However the connection ended, the remedy is another.
        if (error instanceof Refusal) refusal = error.message;
      }
      clearTimeout(watchdog);
      if (isStopped) return;
      onLoss(refusal);
      await sleep(Math.min(FIRST_RETRY_MS * 2 ** failures++, LAST_RETRY_MS));
    }
  }

  // A fault in drawing one answer must not pass for a lost connection.
  function deliver(type, data) {
    try {
      onEvent(type, parse(data));
    } catch (error) {
      reportError(error);
    }
  }

  run();
  return () => {
    isStopped = true;
    connection.abort();
  };
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let type = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("event:")) type = line.slice("event:".length).trim();
      else if (line.startsWith("data:")) yield { type, data: line.slice("data:".length) };
    }
  }
}
