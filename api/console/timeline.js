// The chosen turn, live.

import { post } from "./api.js";
import { Lifecycle } from "./lifecycle.js";
import { Deliveries } from "./deliveries.js";
import { attempt, byId, el, keepScrolledToEnd, liveList, setStatus, setText } from "./dom.js";
import { entryView } from "./entries.js";
import { followEvents } from "./events.js";
import { count, duration, facts } from "./format.js";

export class Timeline {
  #badge = el("span.badge");
  #figures = el("span.muted");
  #cancel = el("button.danger", {}, "Cancel turn");
  #failure = el("p.error");
  #entries = el("div");
  #showEntries = liveList(this.#entries, (entry) => entryView(entry, () => this.#span()));
  #deliveries = new Deliveries();
  #following = null;
  #clockLead = 0;

  /** `onChange(turn, draft)` is called on each change, with the answer's text so far. */
  constructor(turn, onChange) {
    this.lifecycle = new Lifecycle(turn);
    this.onChange = onChange;
    const summary = el("div.summary", {}, el("div.row", {}, this.#badge, this.#figures, this.#cancel), this.#failure);
    this.#cancel.onclick = attempt(summary, () => post(`turns/${turn.id}/cancel`));
    this.node = el("div", {}, summary, this.#entries, this.#deliveries.node, el("p.id.muted", {}, turn.id));
    this.draw();
  }

  follow() {
    if (this.#following) return;
    this.#following = new AbortController();
    const { turn, lastEvent } = this.lifecycle;
    followEvents(turn.id, lastEvent, this.#following.signal, (events) => this.#apply(events)).catch((error) => {
      this.lifecycle.turn = { ...this.lifecycle.turn, error, ended_at: this.#span()[1] };
      this.draw();
    });
  }

  stop() {
    this.#following?.abort();
    this.#following = null;
  }

  refresh() {
    return this.#deliveries.refresh(this.lifecycle.turn);
  }

  draw() {
    const { turn, entries } = this.lifecycle;
    const [from, to] = this.#span();
    setStatus(this.#badge, turn.status);
    setText(this.#figures, facts(duration(to - from), turn.ended_at && count(turn.usage.total_tokens, "token")));
    setText(this.#failure, turn.error && facts(turn.error.code, turn.error.message));
    this.#cancel.hidden = Boolean(turn.ended_at);
    this.#showEntries([...entries.values()]);
  }

  #apply(events) {
    for (const event of events) this.lifecycle.apply(event);
    this.#clockLead = Math.max(this.#clockLead, events.at(-1).data.at - Date.now() / 1000);
    if (this.lifecycle.turn.ended_at) this.draw();
    else keepScrolledToEnd(byId("lifecycle"), () => this.draw());
    this.onChange(this.lifecycle.turn, this.lifecycle.draft);
  }

  #span() {
    const { created_at, ended_at } = this.lifecycle.turn;
    return [created_at, ended_at ?? Date.now() / 1000 + this.#clockLead];
  }
}
