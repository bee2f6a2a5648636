// Resolves package names from the directory that `make tools` installs. It affects only modules that load later.

import { registerHooks } from "node:module";

const TESTS_URL = new URL("../..", import.meta.url).href;
const INSTALLATION_URL = new URL("../../../.tools/typescript/", import.meta.url).href;

registerHooks({
  resolve(specifier, context, resolveNext) {
    const isPackageImport = context.parentURL?.startsWith(TESTS_URL) && !/^[./]/.test(specifier);
    return resolveNext(specifier, isPackageImport ? { ...context, parentURL: INSTALLATION_URL } : context);
  },
});
