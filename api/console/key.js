// The API key, which is asked for when the API wants one and is kept for as long as the tab.

import { byId } from "./dom.js";

const dialog = byId("key-dialog");
const forget = byId("forget-key");
let asking = null;

export const currentKey = () => sessionStorage.getItem("key");

/** Resolves when there is another key to try. Requests that were refused together share one question. */
export async function replaceKey(refused) {
  if (refused !== currentKey()) return;
  asking ??= new Promise((resolve) => {
    byId("key-refused").hidden = !refused;
    dialog.onclose = () => {
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  await asking;
}

dialog.onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", byId("key").value.trim());
  event.target.reset();
  forget.hidden = false;
  dialog.close();
};

forget.hidden = !currentKey();
forget.onclick = () => {
  sessionStorage.clear();
  location.replace(location.pathname);
};
