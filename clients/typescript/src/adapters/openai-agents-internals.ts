// Everything that depends on the internals of @openai/agents. Its `tool()` keeps the validator and `execute` in a
// closure, and turns an exception into text. If an internal is missing, the tool is refused or its outcome is unknown.

import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { promiseHooks } from "node:v8";
import { formatIssues } from "../schema.js";

const PARSED_INPUT_CALLBACK = "openai.agents.functionToolParsedInputCallback";
const TIMEOUT_ENFORCED_FLAG = "functionToolTimeoutAlreadyEnforced";

interface ToolInternals {
  validate(input: unknown): unknown;
  hasConditionalApproval: boolean;
  isMcpTool: boolean;
}

/** Returns undefined unless `tool()` created `tool`, and the SDK's files are available. */
export function findInternals(tool: object): ToolInternals | undefined {
  for (const searchPath of [import.meta.url, join(process.cwd(), "index.js")]) {
    for (const fileName of ["tool.mjs", "tool.js"]) {
      const coreModule = loadCoreModule(searchPath, fileName);
      // Each copy of the module knows only the tools that it created. Invalid JSON runs none of the user's code.
      if (!coreModule?.prepareFunctionToolInput?.(tool, "")) continue;
      return {
        hasConditionalApproval: coreModule.hasDynamicFunctionToolApprovalPolicy?.(tool) ?? true,
        isMcpTool: Boolean(loadCoreModule(searchPath, fileName.replace("tool", "toolIdentity"))?.getMcpToolBinding?.(tool)),
        validate(input) {
          const { result } = coreModule.prepareFunctionToolInput(tool, JSON.stringify(input));
          if (result.success) return result.value;
          throw result.error?.issues ? new TypeError(formatIssues(result.error.issues)) : result.error;
        },
      };
    }
  }
}

function loadCoreModule(searchPath: string, fileName: string): any {
  try {
    const require = createRequire(createRequire(searchPath).resolve("@openai/agents"));
    return require(join(dirname(require.resolve("@openai/agents-core")), fileName));
  } catch {
    return undefined;
  }
}

/**
 * Calls `invoke` with a copy of the runner's `details`. Just before the SDK calls `execute`, `onExecute` receives the
 * parsed args, which it can change. It can throw to prevent the call. `execution` settles as `execute` does, and is
 * undefined if that could not be observed.
 */
export function invokeAndObserve<Result>(
  invoke: (details: object) => Result,
  details: object,
  onExecute: (parsedArgs: any) => void,
): { result: Result; execution?: Promise<unknown> } {
  const descriptors: Record<symbol, PropertyDescriptor> = Object.getOwnPropertyDescriptors(details);
  const findSymbol = (description: string) =>
    Object.getOwnPropertySymbols(details).find((symbol) => symbol.description === description);
  const [callbackSymbol, flagSymbol] = [findSymbol(PARSED_INPUT_CALLBACK), findSymbol(TIMEOUT_ENFORCED_FLAG)];
  // The guarded tool has no timeout, so that the wait does not count. The original tool must enforce its own.
  if (flagSymbol) delete descriptors[flagSymbol];
  if (!callbackSymbol) return { result: invoke(Object.create(Object.prototype, descriptors)) };
  const runnerCallback = descriptors[callbackSymbol].value;
  let isExecuting = false;
  const callback = (parsedArgs: unknown) => {
    onExecute(parsedArgs);
    runnerCallback?.(parsedArgs);
    isExecuting = true;
  };
  descriptors[callbackSymbol] = { ...descriptors[callbackSymbol], value: callback };
  // The promise of the async function that awaits `execute` is the newest one that is created before the callback and
  // chained after it. A promise that a validator creates is newer, but is not chained after the callback.
  const earlierPromises: Promise<unknown>[] = [];
  const chainedPromises = new Set<Promise<unknown>>();
  const stopHook = promiseHooks.onInit((promise, parent) => {
    if (isExecuting) chainedPromises.add(parent);
    else earlierPromises.push(promise);
  });
  try {
    const result = invoke(Object.create(Object.prototype, descriptors));
    return { result, execution: earlierPromises.findLast((promise) => chainedPromises.has(promise)) };
  } finally {
    stopHook();
  }
}

export function canObserveExecution(details: object): boolean {
  return Object.getOwnPropertySymbols(details).some((symbol) => symbol.description === PARSED_INPUT_CALLBACK);
}
