# Named data sets. docs/catalog.md describes every key.
version: 2
datasets:
  demo:
    description: The paper's design (b). Each of the four true effects is 1.
    simulate: {design: plm-b, n: 200000, q: 200, seed: 0}
    columns:
      y: y
      d: [d1, d2, d3, d4]
      x: ["x*"]
    options:
      method: optimal
      seed: 1
