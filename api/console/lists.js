// Recent turns and batches.

import { get, post } from "./api.js";
import { attempt, byId, el, liveList, setStatus, setText } from "./dom.js";
import { duration, facts, moment } from "./format.js";

const PAGE = 20;
const OPEN_STATUSES = ["queued", "running", "needs_approval", "needs_result"];

/** Shows a page of `path` at a time, newest first. Returns the function that refreshes it. */
function pagedList(path, container, build, filter) {
  const [newer, older] = [el("button", { hidden: true }, "Newer"), el("button", { hidden: true }, "Older")];
  const pager = el("div.pager.row", {}, newer, older);
  const show = liveList(container, build);
  let cursors = [];
  let next = null;
  let latestRequest = 0;

  async function refresh() {
    const request = ++latestRequest;
    const page = await get(path, { limit: PAGE, status: filter?.value, before: cursors.at(-1) });
    if (request !== latestRequest) return;
    show(page.items);
    [next, older.hidden, newer.hidden] = [page.next, !page.next, !cursors.length];
  }
  const goTo = (place) => attempt(pager, () => ((cursors = place()), refresh()));
  newer.onclick = goTo(() => cursors.slice(0, -1));
  older.onclick = goTo(() => [...cursors, next]);
  filter?.addEventListener("change", goTo(() => []));
  container.after(pager);
  return refresh;
}

function turnView({ id, created_at }) {
  const [text, badge] = [el("span.line", { dir: "auto" }), el("span.badge")];
  const node = el("a", { href: `#${id}` }, text, el("span.row", {}, badge, el("span.time", {}, moment(created_at))));
  const update = (turn) => {
    setText(text, turn.message.slice(0, 200) || turn.attachments.join(", "));
    setStatus(badge, turn.status);
    node.ariaCurrent = node.hash === location.hash ? "true" : null;
  };
  return { node, update };
}

function batchView({ id }) {
  const [badge, figures, toggle] = [el("span.badge"), el("p.muted"), el("button")];
  const progress = el("progress", { ariaLabel: "Calls ended" });
  const state = el("div.row", {}, badge, toggle);
  const node = el("article", { ariaLabel: id }, el("code.line", {}, id), state, progress, figures);
  toggle.onclick = attempt(node, async () => update(await post(`batches/${id}/${toggle.value}`)));

  function update({ status, total, counts, per_second, seconds_left }) {
    const present = Object.entries(counts).filter(([, number]) => number);
    const ended = present.reduce((sum, [name, number]) => sum + (OPEN_STATUSES.includes(name) ? 0 : number), 0);
    const tallies = present.map(([name, number]) => `${number.toLocaleString()}\u00a0${name.replace("_", " ")}`);
    const pace = status === "running" && per_second && seconds_left && `${duration(seconds_left)} left`;
    Object.assign(progress, { max: total, value: ended });
    setStatus(badge, status);
    setText(figures, facts(`${ended.toLocaleString()} of ${total.toLocaleString()}`, ...tallies, pace));
    setText(toggle, status === "paused" ? "Resume" : "Pause");
    toggle.value = toggle.textContent.toLowerCase();
    toggle.hidden = status !== "running" && status !== "paused";
  }
  return { node, update };
}

export const refreshTurns = pagedList("turns", byId("turn-list"), turnView, byId("turn-status"));
export const refreshBatches = pagedList("batches", byId("batch-list"), batchView);
