// Proposes the browser's time zone in a form, and names it beside times that times.js has converted to it.
const { timeZone } = new Intl.DateTimeFormat().resolvedOptions();

for (const input of document.querySelectorAll("input[name=timeZone]")) input.value ||= timeZone;
for (const label of document.querySelectorAll("[data-time-zone-label]")) label.textContent = ` (${timeZone})`;
