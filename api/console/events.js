// A turn's server-sent events. They are read with fetch, since EventSource cannot send a key.

import { open, pause } from "./api.js";
import { parse } from "./json.js";

/** Calls `onEvents` with each chunk of events past `after`, reconnecting as needed, until the turn ends. */
export async function followEvents(turnId, after, signal, onEvents) {
  while (!signal.aborted) {
    try {
      const response = await open(`turns/${turnId}/events?after=${after}`, { signal });
      if (response.status === 204) return;
      for await (const events of readEvents(response.body)) {
        after = events.at(-1).id;
        onEvents(events);
        if (events.at(-1).type === "end") return;
      }
    } catch (error) {
      if (error.status === 404) throw error;
    }
    await pause(1);
  }
}

export async function* readEvents(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let line = "";
  let fields = {};
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const [rest, ...beginnings] = chunk.value.split("\n");
    const events = [];
    line += rest;
    for (const next of beginnings) {
      const colon = line.indexOf(": ");
      if (colon > 0) fields[line.slice(0, colon)] = line.slice(colon + 2);
      if (!line) {
        if (fields.event) events.push({ id: Number(fields.id), type: fields.event, data: parse(fields.data) });
        fields = {};
      }
      line = next;
    }
    if (events.length) yield events;
  }
}
