// The job's server-sent events. They are read with fetch, as EventSource cannot send the token.

import { ApiError, parse, request, sleep } from "./api.js";

const FIRST_RETRY_MS = 500;
const MAX_RETRY_MS = 10_000;
// An overview comes every second, so a connection that is quiet for this long is dead.
const IDLE_TIMEOUT_MS = 15_000;

/**
 * Follows these panels, reconnecting for ever. Returns a function that stops it.
 * @param {string[]} panels
 * @param {{onEvent: (type: string, data: any) => void, onDisconnect: (reason?: string) => void,
 *          beforeRetry: (signal: AbortSignal) => Promise<void>}} listener
 */
export function follow(panels, { onEvent, onDisconnect, beforeRetry }) {
  const path = `events?panels=${panels.map(encodeURIComponent).join(",")}`;
  let isStopped = false;
  let connection;

  async function run() {
    let failures = 0;
    while (!isStopped) {
      connection = new AbortController();
      const { signal } = connection;
      let watchdog, reason;
      const resetWatchdog = () => {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => connection.abort(), IDLE_TIMEOUT_MS);
      };
      try {
        resetWatchdog();
        if (failures) await beforeRetry(signal);
        for await (const { type, data } of events(await request(path, { signal }))) {
          if (isStopped) break;
          resetWatchdog();
          failures = 0;
          deliver(type, data);
        }
      } catch (error) {
        // Reconnect, whatever ended the connection.
        if (error instanceof ApiError) reason = error.message;
      }
      clearTimeout(watchdog);
      if (isStopped) return;
      onDisconnect(reason);
      await sleep(Math.min(FIRST_RETRY_MS * 2 ** failures++, MAX_RETRY_MS));
    }
  }

  // An error in drawing one event must not be mistaken for a lost connection.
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
