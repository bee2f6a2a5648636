// Copies a tool's argument values, and converts them to the JSON that reviewers and rules see.

import type { Json } from "./envelope.js";
import type { PathTree } from "./schema.js";

const SECRET_MASK = "**********";
// The server's limit. It also ends the traversal of a cycle.
const MAX_DEPTH = 64;

export function isPlainObject(value: unknown): value is Json {
  return typeof value === "object" && value !== null && [Object.prototype, null].includes(Object.getPrototypeOf(value));
}

export function mapMembers(object: Json, convert: (member: unknown, name: string) => unknown): Json {
  return Object.fromEntries(Object.entries(object).map(([name, member]) => [name, convert(member, name)]));
}

/** Returns a deep copy of `value`. Each hidden value is passed to `convertHidden`, and by default is not copied. */
export function copyValue<T>(value: T, hidden?: PathTree, convertHidden = (member: unknown) => member): T {
  function copy(member: unknown, subtree: PathTree | undefined, depth: number): unknown {
    if (depth > MAX_DEPTH)
      throw new TypeError(`The arguments are cyclic, or nested more than ${MAX_DEPTH} levels deep.`);
    if (Array.isArray(member)) return member.map((element) => copy(element, subtree, depth + 1));
    if (member instanceof Date) return new Date(member);
    if (member instanceof URL) return new URL(member);
    if (!isPlainObject(member)) return member;
    return mapMembers(member, (child, name) => {
      const childTree = getSubtree(subtree, name);
      return childTree?.size === 0 ? convertHidden(child) : copy(child, childTree, depth + 1);
    });
  }
  return copy(value, hidden, 0) as T;
}

/** A path is split at each dot unless the schema lists it, so a name that contains dots spans several levels. */
function getSubtree(tree: PathTree | undefined, name: string): PathTree | undefined {
  if (!tree?.size || tree.has(name)) return tree?.get(name);
  return name.split(".").reduce<PathTree | undefined>((subtree, segment) => subtree?.get(segment), tree);
}

export function maskHiddenValues<T>(value: T, hidden: PathTree): T {
  return copyValue(value, hidden, () => SECRET_MASK);
}

export function countHiddenValues(value: unknown, hidden: PathTree): number {
  let count = 0;
  copyValue(value, hidden, (member) => (count += member == null ? 0 : 1));
  return count;
}

/** Returns the JSON of `values` without hidden values. Throws a TypeError if it would not show a whole value. */
export function buildVisibleArgs(values: unknown, hidden: PathTree): Json {
  if (!isPlainObject(values)) throw new TypeError("The arguments must be a plain object.");
  const visibleValues = copyValue(values, hidden, () => undefined);
  return convertToJson(visibleValues, hidden, []) as Json;
}

function convertToJson(value: any, hidden: PathTree | undefined, path: (string | number)[]): unknown {
  if (value === null || typeof value === "string" || typeof value === "boolean" || Number.isFinite(value)) return value;
  if (typeof value === "bigint") return String(value);
  if (Array.isArray(value)) {
    return Array.from(value, (element, index) => convertToJson(element, hidden, [...path, index]));
  }
  if (isPlainObject(value)) {
    const members = Object.entries(value).filter(([, member]) => member !== undefined);
    return Object.fromEntries(
      members.map(([name, member]) => [name, convertToJson(member, getSubtree(hidden, name), [...path, name])]),
    );
  }
  // A Date, URL, Temporal or decimal value. An object that `toJSON` returns could omit fields.
  const text = value?.toJSON?.();
  if (typeof text !== "string") {
    throw new TypeError(`${path.join(".")} has no exact JSON form to show to a reviewer. To omit it, add it to hide.`);
  }
  if (hidden?.size) {
    throw new TypeError(`${path.join(".")} is not a plain object, so its fields cannot be hidden. Hide all of it.`);
  }
  return text;
}
