// Loads the shim of the test runner that this process may be. Every Node.js process of the test
// command runs this file, so it uses old syntax and prints nothing.
'use strict';

/** @type {[RegExp, string][]} A pattern for the entry script, and its shim. */
const SHIMS = [
  [/\/(jest(\.[cm]?js)?|scripts\/test\.js)$/, './jest.cjs'],
  [/\/(vitest(\.[cm]?js)?|vitest\/dist\/cli\.js)$/, './vitest.cjs'],
  [/\/(_?mocha(\.[cm]?js)?|mocha\/lib\/(cli\/cli|nodejs\/worker)\.c?js)$/, './mocha.cjs'],
  [/\/(npm(-cli)?|pnpm|yarn)(\.[cm]?js)?$/, './scripts.cjs'],
];

/** @param {string} name @param {(shim: any) => void} use */
function loadShim(name, use) {
  try {
    use(require(name));
  } catch (_error) {
    // Without records, kova uses the exit status.
  }
}

/** Calls the `node:test` shim when the first test is constructed, at no cost until then. */
function detectNodeTest() {
  const { AsyncResource, executionAsyncResource } = require('async_hooks');
  const isChild = Boolean(process.env.NODE_TEST_CONTEXT);
  const instrument = (/** @type {object} */ test) => {
    delete AsyncResource.prototype.runOnlySubtests;
    // The variable is gone if another runner is recognized, whose test now uses `node:test`.
    if (isChild || process.env.KOVA_INSTRUMENTATION) {
      loadShim('./node_test.cjs', (shim) => shim.instrumentTests(test, isChild));
    }
  };
  // The private class `Test` extends `AsyncResource`, and its constructor assigns this property.
  Object.defineProperty(AsyncResource.prototype, 'runOnlySubtests', {
    configurable: true,
    set(value) {
      instrument(this);
      this.runOnlySubtests = value;
    },
  });
  if (isChild) loadShim('./node_test.cjs', (shim) => shim.instrumentChild());
  // With `--test-isolation=none`, this file runs inside the root test.
  if (process.execArgv.includes('--test') && executionAsyncResource().harness) {
    instrument(executionAsyncResource());
  }
}

try {
  const directory = process.env.KOVA_INSTRUMENTATION;
  const isActive =
    directory &&
    parseInt(process.versions.node, 10) >= 18 &&
    __dirname.startsWith(require('fs').realpathSync(directory)) &&
    require('worker_threads').isMainThread;
  if (isActive) {
    const shim = SHIMS.find(([pattern]) => pattern.test(process.argv[1] || ''));
    if (shim) require(shim[1]);
    detectNodeTest();
  }
} catch (_error) {
  // The permission model may deny access to the directory.
}
