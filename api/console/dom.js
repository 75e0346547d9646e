// Building the page. Strings only ever become text nodes, and the page's policy forbids every way to parse HTML.

export const byId = (id) => document.getElementById(id);

/** el("p.muted", {title: "…"}, "text", node) */
export function el(tagAndClasses, properties = {}, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  node.classList.add(...classes);
  node.append(...children);
  return node;
}

/** Leaves unchanged text alone, so that a selection survives and a screen reader does not repeat it. */
export function setText(node, text) {
  if (node.textContent !== (text ?? "")) node.textContent = text;
}

export function setStatus(badge, status) {
  badge.dataset.status = status;
  setText(badge, status.replaceAll("_", " "));
}

/**
 * Returns a function that shows a list of items in `container`. `build(item)` gives {node, update}, once for each
 * id. Nodes are kept and updated, so that focus and half-typed text are not lost.
 */
export function liveList(container, build) {
  let views = new Map();
  return (items) => {
    const before = views;
    views = new Map(items.map((item) => [item.id, before.get(item.id) ?? build(item)]));
    for (const [id, view] of before) if (!views.has(id)) view.node.remove();
    let place = container.firstChild;
    for (const item of items) {
      const { node, update } = views.get(item.id);
      if (node === place) place = place.nextSibling;
      else container.insertBefore(node, place);
      update(item);
    }
  };
}

/** Run `draw`. If `pane` was scrolled to its end, keep it there. */
export function keepScrolledToEnd(pane, draw) {
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
  draw();
  if (atEnd) pane.scrollTop = pane.scrollHeight;
}

/** Returns a handler that runs `action`, one at a time, and shows its failure at the end of `place`. */
export function attempt(place, action) {
  const errorLine = el("p.error", { role: "alert" });
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    busy = true;
    errorLine.remove();
    try {
      await action(event);
    } catch (error) {
      setText(errorLine, error.message);
      place.append(errorLine);
    }
    busy = false;
  };
}
