// What driver.c does, for WebAssembly. The argument lists the sizes of the inputs and outputs, and the calls.
const fs = require("fs");
const [inputSizes, outputSizes, calls] = JSON.parse(process.argv[2]);
const round = (x) => Math.sign(x) * Math.round(Math.abs(x));
const wasm = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync("model.wasm")), {
  env: { logf: Math.log, round, roundf: round },
}).exports;
const allocate = (size) => wasm.memory.grow(1 + (size >> 16)) * 65536;
const [inputs, outputs] = [inputSizes, outputSizes].map((sizes) => sizes.map(allocate));
const table = allocate(4 * (inputs.length + outputs.length));
const blocks = [wasm.model_workspace_size, wasm.model_state_size].filter(Boolean).map((size) => allocate(size()));
const bytes = new Uint8Array(wasm.memory.buffer);
new Uint32Array(bytes.buffer, table).set([...inputs, ...outputs]);
wasm.model_reset?.(blocks[1]);

const [source, results] = [fs.openSync("input.bin"), fs.openSync("output.bin", "w")];
for (let call = 0; call < calls; call++) {
  inputs.forEach((start, at) => fs.readSync(source, bytes, start, inputSizes[at]));
  const status = wasm.model_run(table, table + 4 * inputs.length, ...blocks);
  if (status) process.exit(status);
  outputs.forEach((start, at) => fs.writeSync(results, bytes, start, outputSizes[at]));
}
