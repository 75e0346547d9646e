// Requests to the API. Paths are relative, so the console also works under a proxy's prefix.

import { parse } from "./json.js";
import { currentKey, replaceKey } from "./key.js";

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** A successful response, with its body unread. */
export async function open(path, options = {}) {
  for (;;) {
    const key = currentKey();
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(`v1/${path}`, { ...options, headers, cache: "no-store" }).catch(() => {
      throw new ApiError("Cannot reach the API.");
    });
    if (response.ok) return response;
    const problem = await response.json().catch(() => ({}));
    if (response.status !== 401) {
      throw new ApiError(problem.detail ?? `The API answered ${response.status}.`, response.status);
    }
    await replaceKey(key);
  }
}

export async function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return parse(await (await open(`${path}?${new URLSearchParams(given)}`)).text());
}

export async function post(path, body = {}, headers = {}) {
  headers = { "Content-Type": "application/json", ...headers };
  const response = await open(path, { method: "POST", body: JSON.stringify(body), headers });
  return parse((await response.text()) || "null");
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
