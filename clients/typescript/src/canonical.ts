/** Returns the RFC 8785 form of the JSON value `value`. */
export function encodeCanonical(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(encodeCanonical).join(",")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  members.sort(([leftKey], [rightKey]) => (leftKey < rightKey ? -1 : 1));
  return `{${members.map(([key, member]) => `${JSON.stringify(key)}:${encodeCanonical(member)}`).join(",")}}`;
}
