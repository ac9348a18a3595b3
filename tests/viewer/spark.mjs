// Decodes a bundle with Spark's own loader, and writes a row of float32 for each splat:
// centre, scales, rotation as w x y z, opacity, colour, and each coefficient of the harmonics.
// Usage: node spark.mjs NODE_MODULES BUNDLE OUTPUT

import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { Worker } from "node:worker_threads";

const [modules, bundle, output] = process.argv.slice(2);

// Spark decodes in a web worker, whose script comes as a data URL. Node's threads stand in.
const PRELUDE = `
  const { parentPort } = require("node:worker_threads");
  const self = (globalThis.self = parentPort);
`;
globalThis.navigator ??= { userAgent: "" };
globalThis.Worker = class {
  constructor(url) {
    const script = decodeURIComponent(url.slice(url.indexOf(",") + 1));
    this.thread = new Worker(PRELUDE + script, { eval: true });
    this.thread.on("message", (data) => this.onmessage({ data }));
  }
  postMessage(message, options) {
    this.thread.postMessage(message, options?.transfer);
  }
};

const spark = await import(pathToFileURL(`${modules}/@sparkjsdev/spark/dist/spark.module.js`));
const fileBytes = new Uint8Array(readFileSync(bundle));
const splats = await new spark.ExtSplats({ fileBytes, fileName: "scene.sog" }).initialized;

// The harmonics are in up to four arrays, with four coefficients for each splat.
const bands = ["sh1", "sh2", "sh3a", "sh3b"].map((name) => splats.extra[name]);
const coefficients = [0, 3, 8, 15][splats.getNumSh()];
const width = 14 + 3 * coefficients;
const rows = new Float32Array(splats.numSplats * width);
splats.forEachSplat((index, centre, scales, { w, x, y, z }, opacity, colour) => {
  const row = [...centre, ...scales, w, x, y, z, opacity, ...colour];
  for (let k = 0; k < coefficients; k++) {
    row.push(...spark.utils.decodeExtRgb(bands[k >> 2][4 * index + (k & 3)]));
  }
  rows.set(row, index * width);
});
writeFileSync(output, rows);
process.exit(0);
