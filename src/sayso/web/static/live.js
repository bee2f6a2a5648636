// Refreshes the regions marked data-live on each server-sent event. They contain no text inputs, so no input is lost.

import { reportConnected, reportDisconnected } from "./connection-notice.js";
import { copyOpenFolds } from "./folds.js";
import { replaceAction } from "./live-action.js";
import { showSelection } from "./selection.js";
import { checkSession, hasSessionEnded, updateSubmitButtons } from "./session.js";
import { showTimes } from "./times.js";

const refreshUrl = document.querySelector("[data-live-from]")?.dataset.liveFrom;
const SUBMIT_TIMEOUT_MS = 15_000;
const submissionToken = document.querySelector("[name=submission]")?.value;
let eventSource;
let isRefreshing = false;
let isStale = false;
let submitTimer = null;

// Omits what times.js rewrites in <time> elements, so that a region is replaced only if the server's HTML has changed.
const getComparableHtml = (region) => region.outerHTML.replace(/(<time datetime="[^"]*").*?<\/time>/g, "$1");

function replaceRegion(region, newRegion) {
  const focusedId = region.contains(document.activeElement) && document.activeElement.id;
  region.className = newRegion.className;
  Object.assign(region.dataset, newRegion.dataset);
  region.replaceChildren(...newRegion.childNodes);
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
}

const getActionVersion = (root) => root.querySelector("#action")?.dataset.version;
const hasActionChanged = (newDocument) => getActionVersion(newDocument) !== getActionVersion(document);

// Returns null unless the response is this page, rendered for the same user.
async function fetchDocument(headers) {
  const response = await fetch(refreshUrl, { headers, redirect: "manual" });
  const newDocument = response.ok ? new DOMParser().parseFromString(await response.text(), "text/html") : null;
  if (newDocument?.documentElement.dataset.user === document.documentElement.dataset.user) return newDocument;
  await checkSession();
  return null;
}

async function refreshPage() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  try {
    while (isStale) {
      isStale = false;
      let newDocument = await fetchDocument({ "X-Live": "1" });
      // A response to X-Live omits the action. The status and the values are then taken from one complete page.
      if (newDocument && hasActionChanged(newDocument)) newDocument = await fetchDocument({});
      if (newDocument && submitTimer === null) updateRegions(newDocument);
    }
  } catch {
    // The next change event or reconnection retries the request.
  } finally {
    isRefreshing = false;
  }
}

function updateRegions(newDocument) {
  document.title = newDocument.title;
  // Keep this page's token, so that an update between the two clicks of a double click does not make them differ.
  for (const input of newDocument.querySelectorAll("[name=submission]")) input.value = submissionToken;
  if (hasActionChanged(newDocument)) {
    replaceAction(newDocument.querySelector("#action"));
    // A closed approval cannot be rerouted.
    if (!newDocument.querySelector("#reroute")) document.querySelector("#reroute")?.remove();
  }
  for (const newRegion of newDocument.querySelectorAll("[data-live]")) {
    const region = document.getElementById(newRegion.id);
    if (!region) continue;
    copyOpenFolds(region, newRegion);
    if (getComparableHtml(region) !== getComparableHtml(newRegion)) replaceRegion(region, newRegion);
  }
  showTimes();
  showSelection();
  updateSubmitButtons();
}

// Browsers allow six connections per origin, so a hidden tab closes its stream and polls every 20 seconds instead.
function updateSubscription() {
  if (document.hidden || hasSessionEnded()) return eventSource?.close();
  if (eventSource && eventSource.readyState !== EventSource.CLOSED) return;
  eventSource = new EventSource(`${document.documentElement.dataset.base}/changes`);
  eventSource.onmessage = refreshPage;
  eventSource.onopen = reportConnected;
  eventSource.onerror = ({ target }) => {
    reportDisconnected();
    if (target.readyState === EventSource.CLOSED) checkSession();
  };
}

// The user's own submission changes the approval too, and must not be reported as a colleague's change. The updates
// resume after a timeout, because the user may have stopped the navigation.
function pauseUpdates({ defaultPrevented, target: form, submitter }) {
  if (defaultPrevented || (submitter?.formMethod || form.method) !== "post") return;
  clearTimeout(submitTimer);
  submitTimer = setTimeout(() => {
    submitTimer = null;
    refreshPage();
  }, SUBMIT_TIMEOUT_MS);
}

if (refreshUrl) {
  addEventListener("submit", pauseUpdates);
  addEventListener("sessionrestored", updateSubscription);
  addEventListener("sessionrestored", refreshPage);
  document.addEventListener("visibilitychange", updateSubscription);
  setInterval(() => (document.hidden ? refreshPage() : updateSubscription()), 20_000);
  updateSubscription();
}
