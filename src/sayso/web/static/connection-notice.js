// Shows a notice in the inbox while the event stream is down, because the page would otherwise look current.

// The stream also ends every minute, and reconnects after one second.
const RECONNECT_TIMEOUT_MS = 5000;
const notice = document.querySelector("#connection-lost");
let timer = null;

export function reportDisconnected() {
  timer ??= setTimeout(() => notice?.removeAttribute("hidden"), RECONNECT_TIMEOUT_MS);
}

export function reportConnected() {
  clearTimeout(timer);
  timer = null;
  notice?.setAttribute("hidden", "");
}
