// One line of the timeline: a model step or a call, with a bar for its share of the turn's time.

import { el, setStatus, setText } from "./dom.js";
import { count, duration, facts } from "./format.js";
import { pretty } from "./json.js";
import { FORMS } from "./settle.js";

const SHOWN_AT_FIRST = 4000;

/** `span()` gives the turn's start, and its end or the time now. */
export function entryView(first, span) {
  const [note, badge, time, bar] = [el("span.muted"), el("span.badge"), el("span.time"), el("div.bar")];
  const name = first.call?.name ?? `Model step ${first.number}`;
  const head = el("div.head", {}, el("h3", {}, name), note, badge, time);
  const body = el("div");
  const node = el(first.call ? "article.call" : "article.step", { ariaLabel: name, tabIndex: -1 }, head, bar, body);
  let shown = null;

  function update(entry) {
    const [from, to] = span();
    const seconds = (entry.end ?? to) - entry.start;
    const share = (part) => `${Math.min(100, Math.max(0, (100 * part) / (to - from || 1)))}%`;
    bar.dataset.status = entry.status;
    bar.style.setProperty("--from", share(entry.start - from));
    bar.style.setProperty("--length", share(seconds));
    setStatus(badge, entry.status);
    setText(time, duration(seconds));
    setText(note, entry.call ? callNote(entry.call) : stepNote(entry));
    if (entry.call && shown !== (shown = `${entry.status} ${entry.call.attempts}`)) {
      if (body.contains(document.activeElement)) node.focus({ preventScroll: true });
      body.replaceChildren(...callDetails(entry));
    }
  }
  return { node, update };
}

const attemptNote = (attempts) => attempts > 1 && `attempt ${attempts}`;

function stepNote({ calls, status, attempts }) {
  const outcome = calls ? `asked for ${count(calls, "call")}` : status === "succeeded" && "answered";
  return facts(outcome, attemptNote(attempts));
}

function callNote({ client, attempts, status, progress }) {
  return facts(client && "client tool", attemptNote(attempts), status === "running" && progress);
}

const wasEdited = (call) => call.decision && pretty(call.arguments) !== pretty(call.requested_arguments);

function callDetails({ call, retries }) {
  const rows = [
    call.status !== "needs_approval" && ["Arguments", jsonBlock(call.arguments)],
    wasEdited(call) && ["Requested", jsonBlock(call.requested_arguments)],
    call.decision && ["Decision", el("bdi", {}, `${call.decision.approved ? "Approved" : "Denied"} by ${call.decision.by}`)],
    ...retries.map(({ attempt, error }) => [`Attempt ${attempt}`, errorLine(error)]),
    call.status === "succeeded" && ["Result", jsonBlock(call.result)],
    call.ended_at && call.error && ["Error", errorLine(call.error)],
    call.late_outcome && ["Came late", jsonBlock(call.late_outcome)],
  ];
  const list = el("dl");
  for (const [term, value] of rows.filter(Boolean)) list.append(el("dt", {}, term), el("dd", {}, value));
  return call.status in FORMS ? [list, FORMS[call.status](call)] : [list];
}

function errorLine({ code, message }) {
  return el("p.error", {}, el("code", {}, code), " ", el("bdi", {}, message));
}

function jsonBlock(value) {
  const text = pretty(value);
  const block = el("pre", {}, text.slice(0, SHOWN_AT_FIRST));
  if (text.length > SHOWN_AT_FIRST) {
    const onclick = () => setText(block, text);
    block.append("… ", el("button", { onclick }, `Show all ${count(text.length, "character")}`));
  }
  return block;
}
