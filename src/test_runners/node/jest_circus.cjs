// Wraps Jest's `testRunner` in each worker, to skip exactly the tests that are not selected.
'use strict';

const { identifyTest, isTestSelected } = require('./shared.cjs');

/** @typedef {{name: string, mode?: string, failing?: boolean, children?: Block[]}} Block */

/** @param {Block} block @param {string[]} titles @returns {[Block, string[]][]} */
function listTests(block, titles) {
  if (!block.children) return [[block, titles]];
  return block.children.flatMap((child) => listTests(child, [...titles, child.name]));
}

/**
 * @type {(globalConfig: object, config: any, environment: any, runtime: object, file: string,
 *   ...rest: any[]) => Promise<object>}
 */
module.exports = async (globalConfig, config, environment, runtime, file, ...rest) => {
  const expectedFailures = new Set();
  const { handleTestEvent } = environment;
  environment.handleTestEvent = function (event, state) {
    const tests = event.name === 'run_start' ? listTests(state.rootDescribeBlock, []) : [];
    for (const [test, titles] of tests) {
      if (!isTestSelected(identifyTest(file, titles))) test.mode = 'skip';
      if (test.failing) expectedFailures.add(titles.join('\0'));
    }
    return handleTestEvent?.call(this, event, state);
  };
  const exports = require(config.originalTestRunner);
  const runFile = exports.default ?? exports;
  const result = await runFile(globalConfig, config, environment, runtime, file, ...rest);
  for (const test of result.testResults) {
    test.failing ??= expectedFailures.has([...test.ancestorTitles, test.title].join('\0'));
  }
  return result;
};
