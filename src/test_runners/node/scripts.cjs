// Adjusts the preload for a package script, such as one that assigns `NODE_OPTIONS` itself.
'use strict';

const { ChildProcess } = require('node:child_process');

const option = `--require=${JSON.stringify(require.resolve('./preload.cjs'))}`;
/** The start of the value of an assignment that is not inside a quoted string. */
const ASSIGNMENT = /(?<=^(?:(?:[^'"`\\]|'[^']*'|"[^"\\]*")*[\s;&|(])?NODE_OPTIONS=)/g;
const { spawn } = ChildProcess.prototype;

/** @param {{args?: string[], envPairs?: string[]}} options */
ChildProcess.prototype.spawn = function (options) {
  const [shell, flag, script] = options.args ?? [];
  const isScript = /sh$/.test(shell) && flag === '-c' && script;
  if (isScript && script.includes('--permission')) {
    // The permission model would deny access to the preload, which is a fatal error.
    options.envPairs = options.envPairs?.map((pair) => pair.replace(option, ''));
  } else if (isScript && !option.includes("'")) {
    options.args[2] = script.replace(ASSIGNMENT, () => `'${option} '`);
  }
  return spawn.call(this, options);
};
