// The form that sends a turn.

import { post } from "./api.js";
import { attempt, byId, el, setText } from "./dom.js";
import { facts } from "./format.js";
import { parseObject } from "./json.js";

// For the tools of offpath.tools.examples.
const EXAMPLE_VARS = '{"user_id": "demo"}';
const SUGGESTIONS = {
  find_order: "Where is order 4821, and is the kettle in stock?",
  set_light: "Set the kitchen light to blue at 40%",
  sales_report: "Make a sales report for the last 3 months",
  send_email: "Email the status of order 4822 to ada@example.com",
};

const [form, message, vars, webhook] = ["composer", "message", "vars", "webhook"].map(byId);
let unanswered = {};

/** `conversationId()` says where to send, and `onAccepted(turn)` is called with the new turn. */
export function setUpComposer(conversationId, onAccepted) {
  form.onsubmit = attempt(form, async () => {
    const text = message.value;
    if (!text.trim()) return;
    const turn = await send({
      message: text,
      conversation_id: conversationId(),
      vars: vars.value.trim() ? parseObject("Vars", vars.value) : null,
      webhook_url: webhook.value.trim() || null,
      stream: true,
    });
    if (message.value.startsWith(text)) message.value = message.value.slice(text.length);
    await onAccepted(turn);
  });
  message.onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      form.requestSubmit();
    }
  };
  for (const field of [vars, webhook]) {
    field.value = sessionStorage.getItem(field.id) ?? "";
    field.oninput = () => {
      sessionStorage.setItem(field.id, field.value);
      summariseOptions();
    };
  }
  summariseOptions();
}

export function suggestFor(toolNames) {
  if (!Object.keys(SUGGESTIONS).every((name) => toolNames.includes(name))) return;
  vars.value = sessionStorage.getItem(vars.id) ?? EXAMPLE_VARS;
  summariseOptions();
  for (const text of Object.values(SUGGESTIONS)) {
    const onclick = () => {
      message.value = text;
      message.focus();
      form.requestSubmit();
    };
    byId("suggestions").append(el("button", { type: "button", onclick }, text));
  }
}

/** Reuses the Idempotency-Key when a request is resent after a lost reply, so that no second turn starts. */
async function send(body) {
  const request = JSON.stringify(body);
  if (request !== unanswered.request) {
    unanswered = { request, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  }
  const turn = await post("turns", body, { "Idempotency-Key": unanswered.key });
  unanswered = {};
  return turn;
}

function summariseOptions() {
  setText(byId("options-in-use"), facts(vars.value.trim() && `vars ${vars.value}`, webhook.value.trim() && "webhook"));
}
