// Label one picture: node serve_in_node.mjs labels.onnx HEIGHT WIDTH < pixels.rgb
import { readFileSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import * as ort from "onnxruntime-web";

const [file, height, width] = process.argv.slice(2);
ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(file));

const pixels = new Uint8Array(await buffer(process.stdin));
const input = new ort.Tensor("uint8", pixels, [1, Number(height), Number(width), 3]);
const { label, score } = await session.run({ input });
console.log(JSON.stringify({ label: label.data, score: Array.from(score.data) }));
