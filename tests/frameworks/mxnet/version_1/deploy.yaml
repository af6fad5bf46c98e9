version: 1
framework: mxnet
layers:
  stem:
    type: Convolution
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
  main:
    type: Convolution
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
  head:
    type: FullyConnected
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
