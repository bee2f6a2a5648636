// Reads Standard Schemas and JSON Schemas, and the dotted paths of `editable` and `hide`.

import type { JsonInput } from "./envelope.js";

type ValidationResult<Output> =
  | { readonly value: Output; readonly issues?: undefined }
  | { readonly issues: ReadonlyArray<{ readonly message: string; readonly path?: ReadonlyArray<any> | undefined }> };

/** The part of Standard Schema that this client uses. Zod, Valibot and ArkType implement it. */
export interface StandardSchema<Input = any, Output = any> {
  readonly "~standard": {
    readonly validate: (value: unknown) => ValidationResult<Output> | Promise<ValidationResult<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
    readonly jsonSchema?: { readonly input: (options: { readonly target: any }) => JsonInput };
  };
}

export interface ToolParameters {
  jsonSchema?: JsonInput;
  /** Returns the values that the tool receives for `input`, or throws. */
  validate?(input: unknown): unknown;
}

/** Maps a name to the paths below it. An empty subtree selects the whole value. A path applies to every array element. */
export type PathTree = Map<string, PathTree>;

const MAX_REFERENCE_DEPTH = 32;

export function isStandardSchema(schema: any): schema is StandardSchema {
  return typeof schema?.["~standard"]?.validate === "function";
}

/** `schema` is a Standard Schema, or a JSON Schema, which only describes the args. */
export function readParameters(schema: StandardSchema | JsonInput | undefined): ToolParameters {
  if (!isStandardSchema(schema)) return { jsonSchema: schema };
  return {
    jsonSchema: convertToJsonSchema(schema),
    async validate(input) {
      const result = await schema["~standard"].validate(input);
      if (!result.issues) return result.value;
      throw new TypeError(formatIssues(result.issues));
    },
  };
}

export function formatIssues(issues: ReadonlyArray<{ message: string; path?: ReadonlyArray<any> }>): string {
  const messages = issues.map(({ message, path = [] }) => {
    const name = path.map((segment) => String(segment?.key ?? segment)).join(".");
    return name ? `${name}: ${message}` : message;
  });
  return messages.join("; ");
}

function convertToJsonSchema(schema: StandardSchema): JsonInput | undefined {
  // The option makes Zod describe the other fields of a schema that has a Date or a bigint.
  const options = { target: "draft-07", libraryOptions: { unrepresentable: "any" } };
  try {
    return schema["~standard"].jsonSchema?.input(options);
  } catch {
    return undefined; // The library cannot represent the schema, so only explicit field specs are available.
  }
}

/** One node of a JSON Schema, with references resolved and `null` removed from unions. */
export class SchemaNode {
  readonly keywords: JsonInput;
  readonly #root: JsonInput;

  constructor(keywords: JsonInput = {}, root: JsonInput = keywords) {
    this.#root = root;
    for (let depth = 0; depth < MAX_REFERENCE_DEPTH; depth++) {
      const { $ref, anyOf, oneOf, allOf, ...siblings } = keywords;
      const branches = (anyOf ?? oneOf ?? allOf ?? []).filter((branch: JsonInput) => branch.type !== "null");
      if (typeof $ref === "string") keywords = { ...resolvePointer(root, $ref), ...siblings };
      else if (branches.length === 1) keywords = { ...branches[0], ...siblings };
      else break;
    }
    this.keywords = keywords;
  }

  get type(): string | undefined {
    const types = [this.keywords.type].flat().filter((type) => type !== "null");
    return types.length === 1 ? types[0] : undefined;
  }

  get propertyNames(): string[] {
    return Object.keys(this.keywords.properties ?? {});
  }

  /** The schema of an array's elements, or this node if it is not an array. */
  get element(): SchemaNode {
    return this.type === "array" ? new SchemaNode(this.keywords.items ?? {}, this.#root) : this;
  }

  getProperty(name: string): SchemaNode {
    return new SchemaNode(this.propertyNames.includes(name) ? this.keywords.properties[name] : {}, this.#root);
  }
}

function resolvePointer(root: JsonInput, reference: string): JsonInput | undefined {
  const names = reference.split("/").slice(1);
  return names.reduce((node, name) => node?.[name.replaceAll("~1", "/").replaceAll("~0", "~")], root);
}

/** Throws a TypeError if a path names a field that `schema` lacks: a misspelt `hide` would otherwise leak a value. */
export function buildPathTree(paths: readonly string[] = [], schema: SchemaNode): PathTree {
  const tree: PathTree = new Map();
  // Longest first, so that a path that selects a whole value replaces the paths below it.
  const sortedPaths = [paths].flat().map((path) => path.trim());
  sortedPaths.sort((left, right) => right.split(".").length - left.split(".").length);
  for (const path of sortedPaths) {
    let [node, subtree] = [schema, tree];
    for (const name of schema.propertyNames.includes(path) ? [path] : path.split(".")) {
      const { propertyNames, type = "object" } = node.element;
      if (!propertyNames.includes(name) && (propertyNames.length > 0 || !["object", "array"].includes(type))) {
        const knownNames = propertyNames.join(", ") || "none";
        throw new TypeError(`There is no field ${name} in the path ${path}. The fields there are: ${knownNames}.`);
      }
      if (!subtree.has(name)) subtree.set(name, new Map());
      [node, subtree] = [node.element.getProperty(name), subtree.get(name)!];
    }
    subtree.clear();
  }
  return tree;
}
