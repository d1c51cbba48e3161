// Requests to the job's JSON API.

import { askForToken, token } from "./token.js";

const LONG_INTEGER = /[[,:]-?\d{16,}[,\]}]/;

/** The server was reached, and said why not. */
export class Refusal extends Error {}

/** The response, if it is a success. Otherwise it throws an error with a sentence for the reader. */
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
    const { error } = await response.json().catch(() => ({}));
    const canCancel = options.method === "POST";
    if (response.status !== 401)
      throw new Refusal(error ?? `The job answered with status ${response.status}.`);
    if (token() === sent && !(await askForToken({ canCancel })))
      throw new Refusal("Nothing was done: that needs the token.");
  }
}

/** Keeps as text the integers that a number would round, such as 64-bit ids. */
export function parse(json) {
  if (!LONG_INTEGER.test(json)) return JSON.parse(json);
  return JSON.parse(json, (_, value, context) =>
    /^-?\d{16,}$/.test(context?.source) && !Number.isSafeInteger(value) ? context.source : value,
  );
}

export async function get(path, signal) {
  return parse(await (await request(path, { signal })).text());
}

/** Resolves to the overview as it is afterwards. */
export async function control(order) {
  const headers = { "Content-Type": "application/json" };
  return (
    await request("control", { method: "POST", headers, body: JSON.stringify(order) })
  ).json();
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
