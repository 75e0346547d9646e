// The forms for settling a waiting call: approve or deny it, or give its result.

import { post } from "./api.js";
import { attempt, el } from "./dom.js";
import { parseField, parseObject, pretty } from "./json.js";

const codeField = (value) => el("textarea.code", { value, rows: 1, spellcheck: false });

/** Each of the two choices has a label, and gives the action and body to post. */
function form(call, field, textName, textHint, yes, no) {
  const text = el("input", { ariaLabel: textName, placeholder: textHint, maxLength: 4000 });
  const [accept, refuse] = [el("button.primary", {}, yes.label), el("button.danger", {}, no.label)];
  const node = el("div.settle", {}, field, el("div.row", {}, accept, refuse, text));
  accept.onclick = refuse.onclick = attempt(node, async ({ target }) => {
    const [action, body] = target === accept ? yes.request() : no.request(text.value.trim());
    await post(`calls/${call.id}/${action}`, body);
  });
  return node;
}

function approvalForm(call) {
  const asked = pretty(call.arguments, 40);
  const edited = codeField(asked);
  const changes = () => (edited.value === asked ? {} : { arguments: parseObject("The arguments", edited.value) });
  return form(
    call,
    el("label", {}, "Arguments ", el("span.muted", {}, "You may edit them."), edited),
    "Reason",
    "Reason, if you deny",
    { label: "Approve", request: () => ["approve", changes()] },
    { label: "Deny", request: (reason) => ["deny", reason ? { reason } : {}] },
  );
}

function resultForm(call) {
  const result = codeField("");
  return form(
    call,
    el("label", {}, "Result ", el("span.muted", {}, 'As JSON, such as {"ok": true} or "done".'), result),
    "Error",
    "Error, if it failed",
    { label: "Send result", request: () => ["result", { result: parseField("The result", result.value) }] },
    { label: "Send error", request: (error) => ["result", { error: error || "The call failed." }] },
  );
}

export const FORMS = { needs_approval: approvalForm, needs_result: resultForm };
