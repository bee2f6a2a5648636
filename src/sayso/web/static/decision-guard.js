// Disables the decision buttons, so that a click that was meant for the previous content cannot decide this one.

import { setBlocked } from "./session.js";

const APPROVE_SELECTOR = "#decision button[name=decision]:is([value=accept], [value=edit], [value=grant])";
const changeNotice = document.querySelector("#args-changed");

export function guardDecisionButtons(durationMs) {
  const buttons = document.querySelectorAll("button[name=decision], #args-changed button");
  // Each call has its own reason, so that an earlier timer does not end a later guard.
  const reason = Symbol("guard");
  for (const button of buttons) setBlocked(button, reason, true);
  setTimeout(() => buttons.forEach((button) => setBlocked(button, reason, false)), durationMs);
}

// A timer does not protect a reviewer who was reading the context, or another tab, when the args were replaced.
function setAcknowledgementRequired(isRequired) {
  changeNotice.hidden = !isRequired;
  for (const button of document.querySelectorAll(APPROVE_SELECTOR)) setBlocked(button, "args-changed", isRequired);
  if (isRequired) changeNotice.scrollIntoView({ block: "nearest" });
}

if (changeNotice) {
  const acknowledgeButton = changeNotice.querySelector("button");
  acknowledgeButton.hidden = false;
  changeNotice.role = "alert";
  acknowledgeButton.addEventListener("click", () => {
    setAcknowledgementRequired(false);
    document.querySelector("#item").focus({ preventScroll: true });
    // Hiding the notice can move a decision button under the second click of a double click.
    guardDecisionButtons(500);
  });
  addEventListener("actionreplaced", () => setAcknowledgementRequired(document.querySelector("#decision") !== null));
  setAcknowledgementRequired(!changeNotice.hidden);
}
