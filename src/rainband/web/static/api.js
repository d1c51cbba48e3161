// Requests to the job's JSON API.

import { askForToken, token } from "./token.js";

const LONG_INTEGER = /[[,:]-?\d{16,}[,\]}]/;

/** The server was reached, but rejected the request. */
export class ApiError extends Error {}

/** Resolves to a successful response, or throws an error whose message can be shown to the user. */
export async function request(path, { headers = {}, ...options } = {}) {
  for (;;) {
    const sent = token();
    const response = await fetch(`api/${path}`, {
      ...options,
      cache: "no-store",
      headers: sent ? { ...headers, Authorization: `Bearer ${sent}` } : headers,
    }).catch((cause) => {
      throw new Error("The job cannot be reached.", { cause });
    });
    if (response.ok) return response;
    const { error, token_source } = await response.json().catch(() => ({}));
    if (response.status !== 401)
      throw new ApiError(error ?? `The job answered with status ${response.status}.`);
    if (token() === sent) await askForToken(token_source);
  }
}

/** Parses JSON. Integers that a Number would round, such as 64-bit ids, are kept as strings. */
export function parse(json) {
  if (!LONG_INTEGER.test(json)) return JSON.parse(json);
  return JSON.parse(json, (_, value, context) =>
    /^-?\d{16,}$/.test(context?.source) && !Number.isSafeInteger(value) ? context.source : value,
  );
}

export async function get(path, signal) {
  return parse(await (await request(path, { signal })).text());
}

/** Sends a pause, resume or rescale command, and resolves to the overview that follows it. */
export async function control(command) {
  const headers = { "Content-Type": "application/json" };
  return (
    await request("control", { method: "POST", headers, body: JSON.stringify(command) })
  ).json();
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
