// The part of runtimes.py that runs onnxruntime-web's WebGPU build, on its wasm provider.
import { readFileSync, writeFileSync } from "node:fs";
import * as ort from "onnxruntime-web/webgpu";

const ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int16: Int16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  uint64: BigUint64Array,
  int64: BigInt64Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

ort.env.logLevel = "fatal";
ort.env.wasm.numThreads = 1;
// The build is for browsers, and would fetch this file.
ort.env.wasm.wasmBinary = readFileSync(
  "node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.asyncify.wasm",
);

async function run(number) {
  const options = { executionProviders: ["wasm"], logSeverityLevel: 4 };
  const session = await ort.InferenceSession.create(readFileSync(`${number}.onnx`), options);
  const [{ type, shape }] = JSON.parse(readFileSync(`${number}.input.json`));
  const values = new ARRAYS[type](new Uint8Array(readFileSync(`${number}.input.0`)).buffer);
  const outputs = await session.run({ input: new ort.Tensor(type, values, shape) });
  const names = session.outputNames.filter((name) => outputs[name].type !== "string");
  const described = names.map((name, position) => {
    writeFileSync(`${number}.output.${position}`, outputs[name].data);
    return { type: outputs[name].type, shape: outputs[name].dims };
  });
  await session.release();
  return described;
}

for (const number of process.argv.slice(2)) {
  writeFileSync(`${number}.started`, "");
  const result = await run(number).catch(String);
  writeFileSync(`${number}.output.json`, JSON.stringify(result));
}
