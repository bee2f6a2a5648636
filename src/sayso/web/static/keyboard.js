// Keyboard shortcuts. To prevent accidents, a decision needs two consecutive keys: Shift with its letter, then Enter.

const helpDialog = document.querySelector("#shortcuts");
const findElement = (selector) => document.querySelector(selector);
let pendingButton = null;

function setPendingButton(button) {
  pendingButton?.classList.remove("armed");
  pendingButton = button;
  pendingButton?.classList.add("armed");
  findElement("#armed").textContent = pendingButton ? `Press Enter to ${pendingButton.textContent.toLowerCase()}` : "";
}

function openAdjacentRow(offset) {
  const rows = [...document.querySelectorAll(".row")];
  const currentIndex = rows.findIndex((row) => row.hasAttribute("aria-current"));
  (rows[currentIndex < 0 ? 0 : currentIndex + offset] ?? (offset > 0 ? findElement("[rel=next]") : null))?.click();
}

const ACTIONS_BY_KEY = {
  j: () => openAdjacentRow(1),
  k: () => openAdjacentRow(-1),
  "/": () => findElement("[type=search]").focus(),
  x: () => findElement("li:has(.row[aria-current]) [type=checkbox]")?.click(),
  e: () => findElement(".editable :is(input:not([type=hidden]), select, textarea)")?.focus(),
  m: () => findElement("#note")?.focus(),
  c: () => findElement("#text")?.focus(),
};

function handleKeydown(event) {
  const { key, target } = event;
  if (key === "Shift" || event.repeat || event.isComposing) return;
  const confirmedButton = key === "Enter" && pendingButton;
  setPendingButton(null);
  if (event.ctrlKey || event.metaKey || event.altKey || helpDialog.open) return;
  if (target.matches("textarea, select, input:not([type=checkbox])")) {
    if (key === "Escape") target.blur();
    return;
  }
  const isKeyButton = (button) => button.dataset.key === key && button.offsetParent !== null;
  const decisionButton = event.shiftKey && [...document.querySelectorAll("[data-key]:enabled")].find(isKeyButton);
  if (confirmedButton) confirmedButton.click();
  else if (key === "?") helpDialog.showModal();
  else if (localStorage.shortcuts === "off") return;
  else if (decisionButton) setPendingButton(decisionButton);
  else if (Object.hasOwn(ACTIONS_BY_KEY, key)) ACTIONS_BY_KEY[key]();
  else return;
  event.preventDefault();
}

if (helpDialog) {
  const enabledCheckbox = findElement("#shortcuts-on");
  enabledCheckbox.checked = localStorage.shortcuts !== "off";
  enabledCheckbox.addEventListener("change", () => (localStorage.shortcuts = enabledCheckbox.checked ? "on" : "off"));
  addEventListener("keydown", handleKeydown);
  for (const eventType of ["pointerdown", "blur"]) addEventListener(eventType, () => setPendingButton(null));
}
