version: 1
framework: onnxruntime
layers:
  up:
    type: MatMul
    weight:
      dtype: int8
      bits: 8
      scheme: sym
      granularity: per_channel
    activation:
      dtype: uint8
      quant_mode: static
      scheme: asym
      granularity: per_tensor
      algorithm: mse
  y:
    type: MatMul
    weight:
      dtype: fp32
    activation:
      dtype: fp32
      quant_mode: fp32
