// The API key. The user is asked for it after a 401, and it is kept until the tab closes.

import { byId } from "./dom.js";

const dialog = byId("key-dialog");
const forget = byId("forget-key");
let asking = null;

export const currentKey = () => sessionStorage.getItem("key");

/** Resolves when there is another key to try. Requests that were refused together share one prompt. */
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
