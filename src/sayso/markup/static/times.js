// Renders each <time> element in the browser's time zone, or relative to the current time.
const absoluteFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const relativeFormat = new Intl.RelativeTimeFormat("en");
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

function formatRelativeTime(date) {
  const seconds = (date - Date.now()) / 1000;
  if (seconds < 1 && seconds > -60) return "just now";
  const [unit, unitSeconds] = UNITS.find(([, unitSeconds]) => Math.abs(seconds) >= 2 * unitSeconds) ?? UNITS.at(-1);
  return relativeFormat.format(Math.trunc(seconds / unitSeconds), unit);
}

function formatCountdown(date) {
  const seconds = Math.ceil((date - Date.now()) / 1000);
  if (seconds <= 0) return "now";
  if (seconds >= 3600) return formatRelativeTime(date);
  return `in ${Math.trunc(seconds / 60)}:${String(seconds % 60).padStart(2, "0")} min`;
}

const FORMATTERS_BY_STYLE = { relative: formatRelativeTime, countdown: formatCountdown };

export function showTimes() {
  for (const element of document.querySelectorAll("time[datetime]")) {
    const date = new Date(element.dateTime);
    element.title ||= absoluteFormat.format(date);
    const text = FORMATTERS_BY_STYLE[element.dataset.style]?.(date) ?? element.title;
    if (element.textContent !== text) element.textContent = text;
  }
}

showTimes();
setInterval(showTimes, 1000);
