// A turn's webhook deliveries and their attempts.

import { get, post } from "./api.js";
import { attempt, el, liveList, setStatus, setText } from "./dom.js";
import { facts, moment } from "./format.js";

export class Deliveries {
  node = el("div");
  #show = liveList(this.node, (delivery) => this.#view(delivery));
  #settled = false;

  /** Deliveries have no events, so they are polled until the turn has ended and none is pending. */
  async refresh(turn) {
    if (this.#settled) return;
    const { items } = await get("deliveries", { subject_id: turn.id });
    this.#settled = Boolean(turn.ended_at) && items.every(({ status }) => status !== "pending");
    this.#show(items.reverse());
  }

  #view({ id, type, host }) {
    const [badge, attempts, retry] = [el("span.badge"), el("p.attempts.muted"), el("button", {}, "Retry now")];
    const name = `Webhook ${type}`;
    const head = el("div.head", {}, el("h3", {}, name), el("span.muted", {}, `to ${host}`), retry, badge);
    const node = el("article.delivery", { ariaLabel: name }, head, attempts);
    retry.onclick = attempt(node, async () => {
      await post(`deliveries/${id}/retry`);
      this.#settled = false;
    });
    const update = (delivery) => {
      const next = delivery.next_attempt_at;
      const lines = delivery.attempts.map(({ at, http_status, error }) =>
        facts(moment(at), http_status ? `HTTP ${http_status}` : error),
      );
      setStatus(badge, delivery.status);
      setText(attempts, [...lines, ...(next ? [facts(moment(next), "next attempt")] : [])].join("\n"));
      retry.hidden = delivery.status !== "failed" && !next;
    };
    return { node, update };
  }
}
